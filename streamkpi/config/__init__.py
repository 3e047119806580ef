"""The configuration: its schema, its validation, and loading it from TOML."""
