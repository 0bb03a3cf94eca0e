"""A batch and a head's classes, both split over the same devices.

JAX_NUM_CPU_DEVICES=4 python examples/sharded_jax.py
"""

import jax
import numpy as np
import optax
from flax import nnx
from jax.sharding import PartitionSpec as P
from sklearn.datasets import load_digits

import dualloss


def main():
    mesh = jax.make_mesh((jax.device_count(),), ("devices",), (jax.sharding.AxisType.Explicit,))
    images, labels = load_digits(return_X_y=True)
    images = images.astype(np.float32) / 16
    rngs, spec = nnx.Rngs(0), dualloss.ArcFace(embedding_dim=16, n_classes=10, scale=16)
    with jax.set_mesh(mesh):
        x, y = jax.device_put((images[:1408], labels[:1408]), P("devices"))
        loss = dualloss.shard_classes(dualloss.nnx.Loss(spec, rngs=rngs), mesh)
        model = nnx.Dict(trunk=nnx.Linear(64, 16, rngs=rngs), loss=loss)
        optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)

        @nnx.jit
        def step(model, optimizer, x, y):
            value, gradients = nnx.value_and_grad(lambda m: m.loss(m.trunk(x), y))(model)
            optimizer.update(model, gradients)
            return value

        for _ in range(100):
            value = float(step(model, optimizer, x, y))
        accuracy = np.mean(loss.get_logits(model.trunk(images[1408:])).argmax(1) == labels[1408:])
    rows = len(loss.weight.addressable_shards[0].data)
    print(f"{rows} classes on each device; loss {value:.3f}, held-out accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
