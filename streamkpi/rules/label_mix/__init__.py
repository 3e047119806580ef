"""Tells when a span of label time holds more than its share of quick labels, or of slow ones."""
