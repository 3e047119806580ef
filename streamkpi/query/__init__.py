"""Reads panes from a store, and builds summaries, explanations and notes from them."""
