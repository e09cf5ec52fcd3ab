"""Assign rows to the training, validation and test splits, and save each split."""
