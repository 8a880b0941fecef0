"""Joins requests, impressions and engagements into instances, in a window that follows the watermark.

`rules` says what each event does, however early or late it is. `watermarks` decides when events are joined and when
they expire, and `step` is where a batch of events comes in.
"""
