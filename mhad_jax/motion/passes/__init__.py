"""Running the kernels over arrays of any size, wherever they are."""
