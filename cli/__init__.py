"""The `vlgbert` command: its flags, and the printing of its results."""
