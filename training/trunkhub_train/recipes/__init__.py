"""Recipes: their typed options, their files, and the plan that one becomes for a data set."""
