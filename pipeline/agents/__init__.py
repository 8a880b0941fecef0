"""One file for each live role, and the worker that runs their processes."""
