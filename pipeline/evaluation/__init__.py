"""Replay, its metrics and the simulator."""
