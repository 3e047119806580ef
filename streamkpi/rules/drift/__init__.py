"""The rules that compare the stream with a baseline: drift, and data quality."""
