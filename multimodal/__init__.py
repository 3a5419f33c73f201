"""Read pictures and videos, compute their features, and match them with texts."""
