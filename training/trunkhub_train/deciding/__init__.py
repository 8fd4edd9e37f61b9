"""From a fitted model to a decision: its operating point, and the labels to look at again."""
