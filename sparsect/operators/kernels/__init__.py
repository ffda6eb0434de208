"""Bare kernels. Each back end offers `project` and `backproject`, which read one geometry's `RayTables`."""
