"""The three streams of events."""

STREAMS = ("requests", "impressions", "engagements")
"""These names are used in topics, files, settings and counts. In arrays, a stream is its index here."""
