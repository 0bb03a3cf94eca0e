"""The manual's code runs, and its tables are true."""

import math
import re
from pathlib import Path

import jax
import monai.losses
import numpy as np
import optax
import pytest
import torch
from pytorch_metric_learning import losses as pml

import dualloss as dl
from docs import generate
from tests.support.helpers import assert_close

ROOT = Path(__file__).parents[2]


def text(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "name", ["README.md", "docs/usage.md", "docs/writing-a-loss.md", "docs/configs.md"]
)
def test_the_code_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", text(name), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), name, "exec"), {"__name__": "manual"})


def test_the_config_example_loads(tmp_path):
    (tmp_path / "a.yaml").write_text(
        re.search(r"```yaml\n(.*?)```", text("docs/configs.md"), re.DOTALL)[1]
    )
    assert list(dl.load(tmp_path / "a.yaml").children()) == ["AMSoftmax", "CrossEntropy"]


def test_the_reference_page_is_current():
    assert text("docs/losses.md") == generate.page(), "run `python -m docs.generate`"
    assert text("docs/ops.md") == generate.ops_page(), "run `python -m docs.generate`"


def names_for(convert):
    rng = np.random.default_rng(0)
    t, labels, lengths = rng.integers(2, size=(12, 5)) * 1.0, [[1, 2], [3, 0]], np.array([2, 1])
    arrays = {
        "x": rng.normal(size=(12, 5)),
        "y": np.arange(12) % 5,
        "t": t,
        "s": 2 * t - 1,
        "p": rng.dirichlet([1] * 5, 12),
        "volume": rng.normal(size=(2, 3, 4, 5)),
        "regions": rng.integers(3, size=(2, 4, 5)),
        "frames": rng.normal(size=(6, 2, 4)),
        "transcript": [labels, [6, 6], lengths],
        "padded": [np.zeros((2, 6)), labels, np.arange(2) >= lengths[:, None]],
    }
    weight = torch.tensor(rng.normal(size=(15, 5)))

    def theirs(cls):
        peer = cls(num_classes=5, embedding_size=5)
        own = next(peer.parameters())
        own.data = weight[:5] if cls is pml.ProxyAnchorLoss else weight[: own.shape[1]].T
        return peer

    def ours(cls, **fields):
        loss = dl.torch.Loss(cls(embedding_dim=5, n_classes=5, **fields))
        loss.weight.data = weight[: len(loss.weight)]
        return loss

    modules = {
        "F": torch.nn.functional,
        "monai": monai.losses,
        "pml": pml,
        "optax": optax,
        "jax": jax,
    }
    converted = {
        k: [*map(convert, v)] if isinstance(v, list) else convert(v) for k, v in arrays.items()
    }
    return {**vars(dl), **modules, **converted, "math": math, "theirs": theirs, "ours": ours}


ROWS = re.findall(r"^\| `(.*?)` \| `(.*?)` \|", text("docs/migration.md"), re.MULTILINE)


@pytest.mark.parametrize(("theirs", "ours"), ROWS, ids=[theirs for theirs, _ in ROWS])
def test_migration(theirs, ours):
    names = names_for(jax.numpy.asarray if theirs.startswith("optax") else torch.tensor)
    assert_close(eval(ours, names), eval(theirs, names))
