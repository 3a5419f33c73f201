"""Read users' files and Hub datasets as checked records."""
