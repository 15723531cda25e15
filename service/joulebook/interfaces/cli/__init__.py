"""The `joulebook` command."""
