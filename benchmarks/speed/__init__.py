"""Speed and memory beside the stock stack: `python -m benchmarks.speed`."""
