"""Read labels in the many ways that people and programs write them."""
