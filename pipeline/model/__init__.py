"""The learners, their state and their metrics."""
