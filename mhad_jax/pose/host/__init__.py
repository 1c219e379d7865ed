"""The host schedule: NumPy sorts and prunes the pairs, and kernels score those that could match."""
