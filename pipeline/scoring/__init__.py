"""Scores requests with a model version, and runs the auction."""
