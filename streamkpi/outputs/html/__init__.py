"""What the dashboard and the HTML files show, as values for the templates."""
