"""Each kind of result as figures."""
