"""The work of the commands `splits` and `tree`."""
