"""The throughput suite. Run it from the checkout with `python -m benchmarks`."""
