"""Parses and validates JSON records into events, and explains each rejection."""
