"""Runs the alert rules over the store's windows, and keeps their states and their outbox."""
