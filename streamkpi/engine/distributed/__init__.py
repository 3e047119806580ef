"""The engine in two halves: executors aggregate records, and a driver saves the results."""
