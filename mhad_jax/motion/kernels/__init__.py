"""Pure functions of arrays, for use inside `jit`."""
