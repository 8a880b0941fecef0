"""Measures pctr against its peers, on the same events in the same run."""
