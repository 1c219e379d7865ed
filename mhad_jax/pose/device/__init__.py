"""The device schedule: one program of fixed shape, and the accumulators."""
