"""Application of a saved model to new tables, locally or on Dask."""
