"""Running on many devices and processes."""
