"""The command line: a file per command, each with `add_arguments` and `run`."""
