"""Evenhand's speed against its targets, an earlier release and its peers."""
