"""Result folders, their cards, and publishing."""
