"""The throughput suite. Run it from the checkout with `python -m benchmarks`."""

import os

# The commands that it times are processes of their own, and need some of a GPU's memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
