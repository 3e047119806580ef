"""The engine in two halves: executors count records, and a driver saves what they counted."""
