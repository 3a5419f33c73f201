"""Open, write and publish the folders that hold models and other results."""
