"""Measurements on NumPy arrays. Nothing here knows of models, images or files."""
