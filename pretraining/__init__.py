"""Pretraining: the terms of the loss, the starting model, the data, and `AugmentedLagrangianTrainer`."""
