"""Wang and Wu: the classifier f, and rows edited so that f explains all groups equally."""
