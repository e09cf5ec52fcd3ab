"""Evaluation of models and decisions on held-out rows; `results` has the output schema."""
