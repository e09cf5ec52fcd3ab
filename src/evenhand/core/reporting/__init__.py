"""The terminal summary, the figures and report.html, all derived from metrics.json."""
