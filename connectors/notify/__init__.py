"""Delivers alerts to webhooks, Slack and Alertmanager."""
