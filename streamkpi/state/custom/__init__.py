"""Custom metrics: the value of each event, and the sums that a pane keeps of those."""
