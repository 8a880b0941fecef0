"""Compares the default learner with Vowpal Wabbit and with the tuned pointwise method, on several worlds."""
