"""Trainers. Each returns a fitted model from `core.models`."""
