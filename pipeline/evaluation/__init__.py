"""Offline work on history: replay, tuning, studies, reports, A/B tests, validation and the simulator."""
