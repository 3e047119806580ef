"""Several monitors in one process."""
