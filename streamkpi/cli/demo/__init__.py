"""`streamkpi demo`."""
