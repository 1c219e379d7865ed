"""The mhad-jax command. Commands import JAX only once they run, so that help is instant."""
