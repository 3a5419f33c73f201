"""Metrics, calibration and error analysis."""
