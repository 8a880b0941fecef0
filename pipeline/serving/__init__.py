"""The HTTP API, and the models that it keeps in memory."""
