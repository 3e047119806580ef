"""What only pages show: when the model got worse, and its segments and features over time."""
