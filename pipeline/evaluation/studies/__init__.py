"""Sweeps and ablations, which run many variants of a model on one history."""
