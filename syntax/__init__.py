"""Trees: parsing with spaCy, preparing corpora, scoring."""
