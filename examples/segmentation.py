"""Dice + focal in Flax NNX: find the coins in a noisy copy of scikit-image's photograph."""

import numpy as np
import optax
from flax import nnx
from scipy import ndimage
from skimage import data, filters, segmentation

import dualloss

SPEC = dualloss.Dice(activation="sigmoid") + 10 * dualloss.SigmoidFocal(alpha=None)


def coins(rng):
    """The masks are made by a watershed of the clean photograph, not drawn by hand."""
    clean = data.coins()
    markers = (clean < 30) + 2 * (clean > 150)
    mask = ndimage.binary_fill_holes(segmentation.watershed(filters.sobel(clean), markers) == 2)
    noisy = clean / 255 - 0.5 + rng.normal(0, 0.2, clean.shape)
    return (x[::2, ::2, None].astype(np.float32) for x in (noisy, mask))


def main():
    rng, rngs = np.random.default_rng(0), nnx.Rngs(0)
    image, mask = coins(rng)
    model = nnx.Sequential(
        nnx.Conv(1, 8, (5, 5), rngs=rngs),
        nnx.relu,
        nnx.Conv(8, 1, (5, 5), kernel_dilation=2, rngs=rngs),
    )
    loss = dualloss.nnx.Loss(SPEC)
    optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, x, y):
        optimizer.update(model, nnx.grad(lambda model: loss(model(x), y))(model))

    def held_out_iou():
        found = model(image[None, :, 128:]) > 0
        return 1 - dualloss.IoU()(found, mask[None, :, 128:])

    print(f"held-out IoU before training {held_out_iou():.3f}")
    for corners in rng.integers([120, 96], size=(150, 4, 2)):  # crops of the left two thirds
        x, y = (np.stack([a[i : i + 32, j : j + 32] for i, j in corners]) for a in (image, mask))
        step(model, optimizer, x, y)
    print(f"held-out IoU after training {held_out_iou():.3f}")


if __name__ == "__main__":
    main()
