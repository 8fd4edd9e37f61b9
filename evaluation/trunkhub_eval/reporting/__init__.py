"""The HTML page that sets models side by side."""
