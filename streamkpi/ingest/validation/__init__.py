"""Validates decoded batches into events, and rejects the rows that are wrong."""
