"""The `streamkpi` command."""
