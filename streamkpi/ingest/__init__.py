"""From a source's batches to validated events."""
