"""Summaries, written for people and for programs."""
