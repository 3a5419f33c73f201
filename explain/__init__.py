"""Attribute a classifier's predictions to the words of a text."""
