"""Measures the served predictions against their labels, by model and by experiment arm."""
