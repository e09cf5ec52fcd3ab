"""The representation for downstream models: Eq. 11 with terms that hold against a fresh probe."""
