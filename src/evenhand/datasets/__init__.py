"""Kedro dataset types that kedro-datasets does not provide."""
