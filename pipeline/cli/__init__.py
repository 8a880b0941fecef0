"""The `pctr` command."""
