"""Finding the faults of a data set before they cost a training run."""
