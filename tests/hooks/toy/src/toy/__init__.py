"""A few nodes on Evenhand's hooks and datasets, so that lineage is tested without training."""
