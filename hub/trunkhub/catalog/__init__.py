"""The catalog: models by name, with where their weights are and what was measured on them."""
