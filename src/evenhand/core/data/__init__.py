"""From a raw table to a `Dataset`: schema, labels, groups, people and splits."""
