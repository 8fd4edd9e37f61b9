"""A run: its folder, checkpoints and metrics, and the model that it releases. Private."""
