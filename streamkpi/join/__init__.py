"""The label join: predictions wait on disk, and each label finds its own by key."""
