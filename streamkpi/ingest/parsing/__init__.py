"""Reads numbers, times and ids from text, and infers how a source formats them."""
