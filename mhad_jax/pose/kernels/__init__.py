"""The rules of pose scoring as pure JAX functions, which both schedules call."""
