"""Typed column arrays, and the parsers of numbers, dates and booleans."""
