"""What is read from a histogram's bins: quantiles, ranking metrics and curves."""
