"""Runs any role exactly once: the consumer group, checkpoints and the commit loop. Only this imports Faust."""
