"""Turning other people's checkpoints into model folders."""
