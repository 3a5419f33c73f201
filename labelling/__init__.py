"""From unlabelled texts towards labelled ones: proposing classes, and choosing the rows to label."""
