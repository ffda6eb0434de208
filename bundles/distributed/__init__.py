"""Shares a reconstruction's blocks among Dask workers. Only `recipe` imports without the extra `distributed`."""
