"""The `fairco` command."""
