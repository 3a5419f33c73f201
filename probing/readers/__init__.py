"""Readers of the probes' data sets."""
