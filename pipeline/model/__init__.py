"""The learner, its versions and its metrics."""
