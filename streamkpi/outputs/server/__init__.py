"""The HTTP server. It only reads the store, and under a monitor it is a process of its own."""
