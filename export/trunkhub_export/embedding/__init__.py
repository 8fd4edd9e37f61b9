"""Streaming images to a file of embeddings, in parts that survive an interruption."""
