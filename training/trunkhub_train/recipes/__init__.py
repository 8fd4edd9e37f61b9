"""Recipes: their typed options, the reading of their files, and the bundled ones."""
