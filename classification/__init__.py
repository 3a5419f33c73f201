"""Train a classifier: the linear probe, fine-tuning, and the choice between them."""
