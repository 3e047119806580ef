"""One topic that several models read: it is fetched once, and decoded once."""
