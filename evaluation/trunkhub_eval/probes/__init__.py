"""Linear classifiers fitted on frozen features."""
