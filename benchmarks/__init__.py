"""Side-by-side timings against the targets. Run them with `python -m benchmarks`."""
