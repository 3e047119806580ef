"""Evaluates the alert rules over closed windows, and keeps their alerts and the outbox."""
