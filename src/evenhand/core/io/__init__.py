"""Table input and output, and atomic file replacement. Add a format in `file_formats`."""
