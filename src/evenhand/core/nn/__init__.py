"""PyTorch building blocks: ensemble layers, losses, the optimiser and CUDA graphs."""
