"""Root cause analysis: where a loss has changed between two periods."""
