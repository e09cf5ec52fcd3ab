"""Evaluate the models on the test rows, save them, and render the report."""
