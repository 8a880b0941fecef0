"""Joins requests, impressions and engagements into instances, in a window that follows the watermark."""
