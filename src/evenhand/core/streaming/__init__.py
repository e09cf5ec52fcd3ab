"""Audits, samples and evaluations of a table that does not fit in memory.

Rows that agree in every value are reduced to one cell with a frequency, and `core.evaluation`
computes its figures from the cells. No figure is implemented here.
"""
