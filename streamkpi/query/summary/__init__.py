"""The summary of a range: what `report` and `query` print, and what pages are drawn from."""
