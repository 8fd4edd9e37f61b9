"""Model cards, rendered from a model's own files."""
