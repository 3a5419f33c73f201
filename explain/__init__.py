"""Integrated gradients and the reports."""
