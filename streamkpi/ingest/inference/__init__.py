"""Schema inference: finds the task and the fields in a sample of a source."""
