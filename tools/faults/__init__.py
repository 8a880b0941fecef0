"""Breaks a running pipeline again and again, and checks that it still gives what a replay gives."""
