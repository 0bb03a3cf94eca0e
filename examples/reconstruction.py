"""MSE + SSIM + a feature term in Flax Linen: denoise scikit-image's photographs."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen
from skimage import data

import dualloss

PIXELS = 10 * dualloss.MSE() + 0.5 * dualloss.SSIM()
SPEC = PIXELS.named(input="pixels") + dualloss.Perceptual().named(input="features")


def views(images):
    """The features here are edges along both axes. A frozen network's maps go in the same place."""
    return {"pixels": images, "features": [jnp.diff(images, axis=1), jnp.diff(images, axis=2)]}


class Denoiser(linen.Module):
    @linen.compact
    def __call__(self, noisy, clean):
        restored = noisy + linen.Conv(3, (3, 3))(linen.relu(linen.Conv(16, (3, 3))(noisy - 0.5)))
        return dualloss.linen.Loss(SPEC)(views(restored), views(clean)), restored


def crops(photograph, count, rng):
    corners = rng.integers(np.subtract(photograph.shape[:2], 24), size=(count, 2))
    clean = np.stack([photograph[i : i + 24, j : j + 24] for i, j in corners]) / np.float32(255)
    return clean + rng.normal(0, 0.1, clean.shape).astype(np.float32), clean


def report(name, images, clean):
    psnr, ssim = -10 * np.log10(dualloss.MSE()(images, clean)), 1 - dualloss.SSIM()(images, clean)
    print(f"held-out photograph, {name}: PSNR {psnr:.1f} dB, SSIM {ssim:.3f}")


def main():
    rng, model, optimizer = np.random.default_rng(0), Denoiser(), optax.adam(1e-2)
    photographs, (noisy, clean) = (data.astronaut(), data.coffee()), crops(data.chelsea(), 32, rng)
    variables = jax.jit(model.init)(jax.random.key(0), noisy, clean)
    state = optimizer.init(variables)

    @jax.jit
    def step(variables, state, *batch):
        gradients, _ = jax.grad(model.apply, has_aux=True)(variables, *batch)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(variables, updates), state

    for index in range(200):
        variables, state = step(variables, state, *crops(photographs[index % 2], 4, rng))
    report("noisy", noisy, clean)
    report("restored", model.apply(variables, noisy, clean)[1], clean)


if __name__ == "__main__":
    main()
