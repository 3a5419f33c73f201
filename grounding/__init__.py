"""Build a lookup table of visual vectors from a vision model and WordNet, and initialise embeddings from it."""
