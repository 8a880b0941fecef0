"""The `pctr` command: one small file per subcommand."""
