"""Load a model once, then predict, parse or embed."""
