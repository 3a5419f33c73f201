"""Classifiers: the label's term, fine-tuning and evaluation."""
