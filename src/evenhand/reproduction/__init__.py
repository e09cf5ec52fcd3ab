"""The papers' experiments, and the page that compares their results with the published values."""
