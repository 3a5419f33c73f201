"""Users' files and Hub datasets become checked records."""
