"""Triton kernels. They know no framework; `dualloss.ops` launches them from torch and from JAX."""
