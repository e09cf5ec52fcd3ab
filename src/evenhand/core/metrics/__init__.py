"""Fairness metrics and their intervals: functions of arrays, never of a model."""
