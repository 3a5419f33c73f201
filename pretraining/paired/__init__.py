"""Pretraining on texts that are paired with pictures or videos."""
