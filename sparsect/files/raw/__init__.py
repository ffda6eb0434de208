"""Readers of raw projections, as scanners save them."""
