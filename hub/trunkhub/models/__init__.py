"""Finding, building and loading models."""
