"""Ways to turn a slab of a scan into images."""
