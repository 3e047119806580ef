"""What the engine keeps: windows, panes and their components, and the watermark."""
