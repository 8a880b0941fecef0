"""Chooses a model's settings on the warm-up of a history."""
