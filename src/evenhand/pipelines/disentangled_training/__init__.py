"""Gurovich, Benaim and Wolf: the fair model and the fair representation."""
