"""JAX's ops."""
