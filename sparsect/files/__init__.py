"""Readers and writers. All of them work a slab at a time."""
