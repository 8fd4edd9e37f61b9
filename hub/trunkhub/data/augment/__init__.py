"""Augmented views: options, random parameters, pixel operations, and their composition."""
