"""Gurovich, Benaim and Wolf: disentangled and locally fair representations."""
