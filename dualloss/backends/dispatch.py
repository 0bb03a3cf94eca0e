"""Picks the backend for an op's arguments."""

from dualloss.backends import scalar
from dualloss.backends.interface import Backend, Elementwise
from dualloss.frameworks import framework_of, is_number


def backend_of(value: object) -> Backend:
    # Import statements, since Dynamo can trace those.
    framework = framework_of(value)
    if framework == "torch":
        import dualloss.backends.torch.backend as torch_backend

        return torch_backend
    if framework == "jax":
        import dualloss.backends.jax.backend as jax_backend

        return jax_backend
    import dualloss.backends.numpy as numpy_backend

    return numpy_backend


def elementwise_of(*values: object) -> Elementwise:
    """The backend of the first array among `values`, which may all be plain numbers."""
    for value in values:
        if not is_number(value):
            return backend_of(value)
    return scalar
