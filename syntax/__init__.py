"""Parse text with spaCy, prepare corpora of dependency trees, and score parses."""
