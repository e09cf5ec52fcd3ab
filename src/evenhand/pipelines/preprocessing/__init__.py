"""Fit the encoding on the training rows, and encode every row."""
