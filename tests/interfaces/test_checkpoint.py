import os

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
from flax import nnx

import dualloss as dl
from tests.support.catalogue import HEAD
from tests.support.helpers import assert_close

SPEC = dl.ASoftmax(**HEAD, lambda_max=9) + 0.5 * dl.CrossEntropy(**HEAD).named("linear")
X, Y = SPEC.examples(np.random.default_rng(0))
X = X.astype(np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "loss.safetensors"


def test_torch_to_nnx_to_linen_and_back(path):
    first = dl.torch.Loss(SPEC)
    first(X, Y).backward()
    torch.optim.SGD(first.parameters(), 0.1).step()
    dl.save_checkpoint(first, path)

    second = dl.nnx.Loss.from_checkpoint(path)
    assert_close(second.get_score(X), first.get_score(X))
    assert_close(second(X, Y), first(X, Y))
    dl.save_checkpoint(second, path)

    saved = dl.load_checkpoint(path)
    third = dl.linen.Loss(saved.spec)
    value, changed = third.apply(saved.variables, X, Y, mutable="batch_stats")
    assert_close(value, first(X, Y))
    dl.save_checkpoint(third, path, variables=saved.variables | changed)

    last = dl.torch.Loss(SPEC)
    dl.load_checkpoint(path, into=last)
    assert last.ASoftmax.step == 3
    assert all(map(torch.equal, first.state_dict().values(), last.state_dict().values()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_no_digit_is_lost(path, dtype):
    loss = dl.torch.Loss(dl.ArcFace(**HEAD), dtype=dtype)
    dl.save_checkpoint(loss, path)
    assert torch.equal(dl.torch.Loss.from_checkpoint(path).weight.double(), loss.weight.double())


def test_a_pure_spec_must_come_with_its_arrays(path):
    params = SPEC.init(jax.random.key(0))
    with pytest.raises(ValueError, match=r"state\.ASoftmax\.step"):
        dl.save_checkpoint(SPEC, path, params=params)
    dl.save_checkpoint(SPEC, path, params=params, state=SPEC.init_state())
    module = dl.nnx.Loss(SPEC, rngs=nnx.Rngs(1))
    dl.load_checkpoint(path, into=module)
    jax.tree.map(np.testing.assert_array_equal, module.get_params(), params)


def rewrite(path, metadata=None, drop=None):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | (metadata or {})
    arrays = {key: x for key, x in safetensors.numpy.load_file(path).items() if key != drop}
    safetensors.numpy.save_file(arrays, path, metadata)


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "no safetensors file": lambda path: path.write_text("hello"),
    "did not write it": lambda path: safetensors.numpy.save_file({"x": np.ones(1)}, path),
    "its format is '2'": lambda path: rewrite(path, {"dualloss_format": "2"}),
    "unknown loss 'Mine'": lambda path: rewrite(path, {"spec": '{"type": "Mine"}'}),
    "params.linear.bias": lambda path: rewrite(path, drop="params.linear.bias"),
    "same_spec=False": lambda path: dl.save_checkpoint(dl.torch.Loss(2 * SPEC), path),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_changes_nothing(path, message):
    dl.save_checkpoint(dl.torch.Loss(SPEC), path)
    DAMAGE[message](path)
    loss = dl.torch.Loss(SPEC)
    before = loss.eval()(X, Y)
    with pytest.raises(ValueError, match=f"loss.safetensors.*{message}"):
        dl.load_checkpoint(path, into=loss)
    assert loss(X, Y) == before


def test_other_fields_may_be_allowed_but_not_other_shapes(path):
    saved = dl.torch.Loss(dl.ArcFace(**HEAD))
    dl.save_checkpoint(saved, path)
    loss = dl.torch.Loss(dl.AMSoftmax(**HEAD))
    dl.load_checkpoint(path, into=loss, same_spec=False)
    assert torch.equal(loss.weight, saved.weight)
    with pytest.raises(ValueError, match="does not fit"):
        dl.load_checkpoint(path, dl.torch.Loss(dl.ArcFace(embedding_dim=8)), same_spec=False)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    dl.save_checkpoint(dl.torch.Loss(SPEC), path)
    before = path.read_bytes()

    def disk_full(_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        dl.save_checkpoint(dl.torch.Loss(SPEC), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_again_keeps_the_files_permissions(path):
    path.touch(0o600)
    dl.save_checkpoint(dl.torch.Loss(SPEC), path)
    assert path.stat().st_mode & 0o777 == 0o600
