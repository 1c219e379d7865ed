"""What every other layer builds on. It knows nothing of motion or poses."""
