"""Formats results and progress for the terminal."""
