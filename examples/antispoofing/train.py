"""Trains a small spoof detector on two folders of WAV files, and reports its EER."""

import argparse
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from omegaconf import OmegaConf
from scipy import signal, stats
from scipy.io import wavfile

import dualloss
from dualloss import ops


@dualloss.register_loss("Brier")
class Brier(dualloss.Classifier):
    """The squared distance between the predicted and the true distribution."""

    def formula(self, logits):
        return ops.sum((ops.softmax(logits.matrix) - logits.distribution) ** 2, -1)


def features(path, sample_rate):
    """The mean and the spread of each band's log power, whatever the file's rate and loudness."""
    try:
        with warnings.catch_warnings(category=wavfile.WavFileWarning, action="ignore"):
            rate, samples = wavfile.read(path)
    except Exception as error:
        raise SystemExit(f"{path} is no readable WAV file: {error}") from None
    if len(samples) < rate / 20:
        raise SystemExit(f"{path} is shorter than 50 ms")
    mono = samples.reshape(len(samples), -1).mean(1, dtype=float)
    audio = signal.resample_poly(mono - mono.mean(), sample_rate, rate)
    log_power = np.log(signal.spectrogram(audio / (audio.std() or 1), nperseg=128)[2] + 1e-8)
    return np.r_[log_power.mean(1), log_power.std(1)].astype(np.float32)


def read_folder(folder, sample_rate):
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() == ".wav")
    if len(paths) < 4:
        raise SystemExit(f"{folder} must hold at least 4 WAV files, found {len(paths)}")
    return np.stack([features(path, sample_rate) for path in paths])


def train_in_torch(spec, config, batches, x_test):
    import torch

    torch.manual_seed(0)
    trunk = torch.nn.Sequential(
        torch.nn.Linear(x_test.shape[1], 64),
        torch.nn.ReLU(),
        torch.nn.Linear(64, config.model.embedding_dim),
    )
    loss = dualloss.torch.Loss(spec)
    parameters = [*trunk.parameters(), *loss.parameters()]
    optimizer = torch.optim.Adam(parameters, config.training.learning_rate)
    for x, y in batches:
        optimizer.zero_grad()
        loss(trunk(torch.tensor(x)), y).backward()
        optimizer.step()
    return loss, loss.get_score(trunk(torch.tensor(x_test)))


def train_in_flax(spec, config, batches, x_test):
    import optax
    from flax import nnx

    rngs = nnx.Rngs(0)
    trunk = nnx.Sequential(
        nnx.Linear(x_test.shape[1], 64, rngs=rngs),
        nnx.relu,
        nnx.Linear(64, config.model.embedding_dim, rngs=rngs),
    )
    model = nnx.Dict(trunk=trunk, loss=dualloss.nnx.Loss(spec, rngs=rngs))
    optimizer = nnx.Optimizer(model, optax.adam(config.training.learning_rate), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, x, y):
        optimizer.update(model, nnx.grad(lambda model: model.loss(model.trunk(x), y))(model))

    for x, y in batches:
        step(model, optimizer, x, y)
    return model.loss, model.loss.get_score(model.trunk(x_test))


def save_det_plot(curve, title, path):
    ticks = np.array([0.1, 1, 5, 20, 50, 80])
    figure = Figure(figsize=(4.6, 4.6), layout="constrained")
    axes = figure.subplots()
    # The axes are normal deviates, which have no place for 0: it is drawn at the edge.
    rates = np.clip([curve.false_acceptance, curve.false_rejection], 0.0005, 0.9)
    axes.plot(*stats.norm.ppf(rates), linewidth=2)
    axes.set_xticks(stats.norm.ppf(ticks / 100), [f"{tick:g}" for tick in ticks])
    axes.set_yticks(stats.norm.ppf(ticks / 100), [f"{tick:g}" for tick in ticks])
    axes.set(xlabel="spoofs accepted, %", ylabel="bonafide rejected, %", title=title)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bonafide", type=Path)
    parser.add_argument("spoof", type=Path)
    parser.add_argument("--framework", choices=["torch", "flax"], default="torch")
    parser.add_argument("--config", type=Path, default=Path(__file__).with_name("config.yaml"))
    parser.add_argument("--output", type=Path, default=Path("out"))
    options = parser.parse_args()

    spec = dualloss.load(options.config)
    with options.config.open("rb") as file:
        config = OmegaConf.load(file)
    labels, rng = config.data.label_map, np.random.default_rng(0)
    folders = [read_folder(x, config.data.sample_rate) for x in (options.bonafide, options.spoof)]
    x = np.concatenate(folders)
    y = np.repeat([labels.bonafide, labels.spoof], [len(folder) for folder in folders])
    held_out = np.concatenate([rng.permutation(len(folder)) % 4 == 0 for folder in folders])
    x = (x - x[~held_out].mean(0)) / (x[~held_out].std(0) + 1e-6)
    print(f"{spec}\n{(~held_out).sum()} files to train on, {held_out.sum()} held out")

    size = (config.training.steps, config.training.batch_size)
    batches = ((x[rows], y[rows]) for rows in rng.choice(np.flatnonzero(~held_out), size))
    train = train_in_torch if options.framework == "torch" else train_in_flax
    loss, scores = train(spec, config, batches, x[held_out])

    trials = {"labels": y[held_out], "scores": scores, "bonafide_label": labels.bonafide}
    result = (
        f"EER {dualloss.metrics.eer(**trials):.2%}, minDCF {dualloss.metrics.min_dcf(**trials):.3f}"
    )
    options.output.mkdir(parents=True, exist_ok=True)
    save_det_plot(dualloss.metrics.det_curve(**trials), result, options.output / "det.png")
    dualloss.save_checkpoint(loss, options.output / "loss.safetensors")
    print(f"{options.framework}: {result}\nSaved det.png and loss.safetensors in {options.output}")


if __name__ == "__main__":
    main()
