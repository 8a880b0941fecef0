"""The mutators and targets behind tools/fuzz.py."""
