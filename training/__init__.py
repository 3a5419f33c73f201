"""The Lagrangian, the trainers, batching, checkpoints and recipes."""
