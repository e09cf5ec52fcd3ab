"""Reproduce the tables and figures of both papers, and render their page."""
