"""Fitted models in NumPy. Nothing here imports PyTorch."""
