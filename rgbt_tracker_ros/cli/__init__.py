"""The `rgbt-track` command."""
