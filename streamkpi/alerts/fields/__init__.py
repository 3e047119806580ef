"""Reads a field's distribution: as shares for drift, as checks for quality, or as a distance."""
