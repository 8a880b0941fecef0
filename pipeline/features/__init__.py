"""Expands an ad's base features into a model's inputs."""
