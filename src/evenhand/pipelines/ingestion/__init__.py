"""Read and validate the table, and infer its column types, labels and groups."""
