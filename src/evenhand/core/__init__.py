"""The methods and their measures. Nothing here imports Kedro or the estimators."""
