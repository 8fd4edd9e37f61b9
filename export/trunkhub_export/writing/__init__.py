"""Writing a model to one file, and proving that the file computes what the model does."""
