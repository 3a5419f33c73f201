"""Pictures and video: readers, features, and matching them with texts."""
