"""Turns a table with one row per impression into an event folder. `convert.py` has the steps in order.

DuckDB reads, sorts and writes. Every cell is first staged as text, so that one set of rules decides what it means,
whichever format it came in.
"""
