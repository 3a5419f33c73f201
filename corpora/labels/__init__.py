"""Read labels as people spell them."""
