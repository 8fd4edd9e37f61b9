"""Describing models from their own files: cards, the leaderboard, `list` and `info`."""
