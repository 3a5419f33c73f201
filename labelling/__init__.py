"""From unlabelled texts to a classifier: proposing classes, choosing rows, keeping labels, and learning from them."""
