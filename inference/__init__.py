"""Load a checkpoint once, then predict or parse."""
