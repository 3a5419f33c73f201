"""A reader for each file format. `corpora.tables.FORMATS` lists those that hold tables."""
