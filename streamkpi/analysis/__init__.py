"""Where a model fails, which of two is better, and how one does before its labels come."""
