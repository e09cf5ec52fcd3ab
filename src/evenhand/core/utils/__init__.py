"""Helpers with no domain logic: text, paths, digests, threads, progress and Dask."""
