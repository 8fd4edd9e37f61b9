"""The protocols. Each takes a model and data, and returns a stored result."""
