"""Everything that speaks to other systems. Each module's `__all__` lists its public names."""
