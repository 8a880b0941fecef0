"""Turns a stream of instances into published model versions, with release gates, imports and rewinds."""
