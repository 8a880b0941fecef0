"""`python -m pipeline` is the `pctr` command."""

from pipeline.cli.main import main

main(prog_name="pctr")
