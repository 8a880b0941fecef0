"""Renders a replay's results as one HTML file, for a reader who has not met pctr."""
