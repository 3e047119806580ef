"""Folds batches of records into panes, and keeps them in a store."""
