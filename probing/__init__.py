"""Probe frozen encoders and compare them, after Yun, Sun and Pavlick (2021)."""
