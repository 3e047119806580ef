"""The checkpoint loop, its thread, and the runner that feeds it from sources."""
