"""The fitted reconstruction model of Wang and Wu."""
