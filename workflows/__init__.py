"""Tasks that span several stages: installing resources, the demo, and building the released models."""
