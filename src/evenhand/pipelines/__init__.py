"""The Kedro pipelines.

A node is a function of `core.stages`, or one in the pipeline's `nodes.py` if only a Kedro run
needs it. Nodes import their implementations when they run, so listing the pipelines is fast.
"""
