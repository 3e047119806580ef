"""Root causes, decision trees, model comparison and label-free estimates."""
