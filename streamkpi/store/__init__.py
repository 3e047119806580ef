"""The SQLite store: its schema, its tables and the migration from format 1."""
