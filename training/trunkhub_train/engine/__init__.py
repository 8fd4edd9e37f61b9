"""The one training loop. Private: `train` is its interface."""
