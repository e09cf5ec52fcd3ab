"""The model directory: saving, loading and format migrations."""
