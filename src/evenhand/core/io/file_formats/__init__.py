"""One module per file format. A new format is a reader or a writer, and an entry in `registry`."""
