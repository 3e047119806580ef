"""The library's front doors, which join the engine to the connectors and the outputs."""
