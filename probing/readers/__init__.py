"""Read the data sets of the probing tasks."""
