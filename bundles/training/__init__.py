"""The training and evaluation workflow that all bundles share."""
