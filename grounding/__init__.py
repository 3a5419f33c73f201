"""A vision model and WordNet become a lookup table, and the table becomes embedding rows."""
