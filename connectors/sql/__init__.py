"""Databases as sources, through SQLAlchemy."""
