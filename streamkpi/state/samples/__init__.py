"""A bounded sample of each window's labelled events."""
