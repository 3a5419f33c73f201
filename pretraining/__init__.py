"""Pretraining: a file for each term, the starting model, and `AugmentedLagrangianTrainer`."""
