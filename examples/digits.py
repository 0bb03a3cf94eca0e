"""One spec trains in torch and in Flax, from the same weights and batches, on imbalanced digits."""

import os
from pathlib import Path

# A run this short would never compile by itself, and the fused path is what it is here to show.
os.environ.setdefault("DUALLOSS_FUSE", "always")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import optax
import torch
from flax import nnx
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split

import dualloss

HEAD = {"embedding_dim": 32, "n_classes": 10}
SPEC = dualloss.SoftmaxFocal(**HEAD).named("focal") + 0.25 * dualloss.AMSoftmax(
    **HEAD, margin=0.2, scale=10
).named("margin")
STEPS, BATCH, RATE, MOMENTUM = 400, 64, 0.05, 0.9
PLOT = Path("out/digits.png")


def imbalanced_digits(rng):
    """Training keeps all of the 0s, a tenth of the 9s, and shares in between of the rest."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    x, x_test, y, y_test = train_test_split(images, labels, stratify=labels, random_state=0)
    kept = rng.random(len(y)) < 0.1 ** (y / 9)
    return x[kept], y[kept], x_test, y_test


def show_progress(name, losses):
    if len(losses) % 100 == 0:
        print(f"  {name} step {len(losses)}/{STEPS}: loss {losses[-1]:.5f}", flush=True)


def train_in_torch(start, batches, x_test):
    trunk = torch.nn.Linear(64, HEAD["embedding_dim"], bias=False)
    loss = dualloss.torch.Loss(SPEC)
    with torch.no_grad():
        trunk.weight.copy_(torch.tensor(start["trunk"].T))
        jax.tree.map(
            lambda p, value: p.copy_(torch.tensor(value)), loss.get_params(), start["loss"]
        )
    optimizer = torch.optim.SGD([*trunk.parameters(), *loss.parameters()], RATE, MOMENTUM)
    losses = []
    for x, y in batches:
        optimizer.zero_grad()
        value = loss(trunk(torch.tensor(x)).tanh(), torch.tensor(y))
        value.backward()
        optimizer.step()
        losses.append(value.item())
        show_progress("torch", losses)
    with torch.no_grad():
        return losses, loss.get_logits(trunk(torch.tensor(x_test)).tanh()).argmax(1).numpy()


class Model(nnx.Module):
    def __init__(self, rngs):
        self.trunk = nnx.Linear(
            64, HEAD["embedding_dim"], use_bias=False, precision="highest", rngs=rngs
        )
        self.loss = dualloss.nnx.Loss(SPEC, rngs=rngs)

    def embed(self, x):
        return nnx.tanh(self.trunk(x))


def train_in_flax(start, batches, x_test):
    model = Model(nnx.Rngs(0))
    nnx.update(model, {"trunk": {"kernel": start["trunk"]}, "loss": start["loss"]})
    optimizer = nnx.Optimizer(model, optax.sgd(RATE, MOMENTUM), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, x, y):
        value, gradients = nnx.value_and_grad(lambda model: model.loss(model.embed(x), y))(model)
        optimizer.update(model, gradients)
        return value

    losses = []
    for x, y in batches:
        losses.append(float(step(model, optimizer, x, y)))
        show_progress("flax ", losses)
    return losses, np.asarray(model.loss.get_logits(model.embed(x_test)).argmax(1))


def save_plot(in_torch, in_flax, gaps):
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    curves, differences = figure.subplots(1, 2)
    curves.semilogy(in_torch, label="torch", linewidth=3, color="#f0b27a")
    curves.semilogy(in_flax, label="Flax", linewidth=0.8, color="#1f4e79")
    curves.set(xlabel="step", title="Training loss")
    curves.legend()
    differences.plot(gaps, ".", markersize=3, color="#1f4e79")
    differences.set(xlabel="step", title="|torch − Flax|")
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=120)


def main():
    rng = np.random.default_rng(0)
    x, y, x_test, y_test = imbalanced_digits(rng)
    print(f"{SPEC}\nTraining images of each digit: {np.bincount(y).tolist()}")
    trunk = rng.normal(0, 1 / 8, (64, HEAD["embedding_dim"])).astype(np.float32)
    start = {"trunk": trunk, "loss": SPEC.init(0)}
    batches = [(x[rows], y[rows]) for rows in rng.integers(len(y), size=(STEPS, BATCH))]

    print("Training (each framework compiles the loss first)")
    in_torch, torch_guesses = train_in_torch(start, batches, x_test)
    in_flax, flax_guesses = train_in_flax(start, batches, x_test)
    gaps = np.abs(np.subtract(in_torch, in_flax))
    print(
        f"Largest difference between the curves: {gaps[:100].max():.1e} in the first 100 steps, ",
        end="",
    )
    print(f"{gaps.max():.1e} in all {STEPS}")
    for name, guesses in (("torch", torch_guesses), ("Flax", flax_guesses)):
        accuracy, balanced = np.mean(guesses == y_test), balanced_accuracy_score(y_test, guesses)
        print(f"Held-out accuracy in {name}: {accuracy:.1%} (balanced {balanced:.1%})")
    save_plot(in_torch, in_flax, gaps)
    print(f"Saved {PLOT}\nChecking parity", flush=True)
    print(dualloss.testing.check(SPEC, dtypes=["float64", "float32", "bfloat16"], inductor=False))
    if not gaps[:100].max() < 1e-4:
        raise SystemExit("The two curves differ by more than 1e-4.")


if __name__ == "__main__":
    main()
