"""Render results as HTML, as plots and for the terminal."""
