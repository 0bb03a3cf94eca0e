"""Triton kernels. They know no framework; the primitives launch them from torch and JAX."""
