"""Bare kernels. Each back end offers `trace` (image to rays) and `smear` (rays to image) on one `Plan`."""
