"""The stages of a run. Kedro's nodes and the estimators call these same functions.

Each function imports its implementation when it is called, so listing the pipelines imports no
numerical library. There is a module for each kind of artifact, because an artifact becomes stale
when any code that its stage's module imports has changed.
"""
