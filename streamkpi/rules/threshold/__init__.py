"""The rules that compare a figure with fixed limits."""
