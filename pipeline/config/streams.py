"""The three streams of events."""

STREAMS = ("requests", "impressions", "engagements")
"""Their names, in topics, files, settings and counts. In columns, a stream is its place here."""
