"""What queries say of custom metrics."""
