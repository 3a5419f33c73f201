"""The one Trainer: terms, batching, resuming and recipes. It knows no task."""
