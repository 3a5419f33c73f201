"""The Trainer that every task shares, with its loss terms, batching, checkpoints and recipes."""
