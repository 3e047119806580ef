"""Causes that need two fields at once, which figures by one field at a time cannot show."""
