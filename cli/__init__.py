"""The `vlgbert` command."""
