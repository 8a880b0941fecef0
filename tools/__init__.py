"""Benchmarks, fault runs and fuzzing. Run each from the checkout, as `python -m tools.NAME`."""
