"""The primitives' fast paths in JAX."""
