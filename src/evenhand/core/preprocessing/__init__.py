"""Encoding of typed features as one (index, value) pair per column."""
