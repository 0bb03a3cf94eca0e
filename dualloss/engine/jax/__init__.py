"""Runs a job in JAX."""
