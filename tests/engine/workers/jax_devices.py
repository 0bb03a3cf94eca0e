"""The JAX checks. tests/engine/test_distributed.py runs this file with four host devices."""

import math
import re

import jax
import numpy as np
import pytest
from flax import nnx
from jax.experimental import checkify
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import dualloss as dl
from dualloss import tuning
from tests.engine.workers.problems import BY_BATCH, BY_CLASS, batch_for
from tests.support.catalogue import name_of
from tests.support.helpers import assert_close


def mesh_of(kind, **sizes):
    devices = jax.devices()[: math.prod(sizes.values())]
    return jax.make_mesh((*sizes.values(),), (*sizes,), (kind,) * len(sizes), devices=devices)


def placed(arrays, mesh, axis):
    return jax.device_put(arrays, NamedSharding(mesh, P(axis)))


def loss_of(spec, **groups):
    def loss(params, x, y, mask):
        state = spec.init_state() and spec.update(
            spec.init_state(), x, y, mask=mask, over=groups.get("over")
        )
        return spec(x, y, mask=mask, params=params, state=state, **groups)

    return loss


def step_of(loss):
    return jax.jit(jax.value_and_grad(loss, (0, 1)))


def assert_as_alone(actual, spec):
    expected = step_of(loss_of(spec))(spec.init(0), *batch_for(spec))
    unpadded = jax.tree.map(
        lambda x, like: np.asarray(x)[tuple(map(slice, like.shape))], actual, expected
    )
    jax.tree.map(assert_close, unpadded, expected)


@pytest.fixture(autouse=True)
def in_blocks():
    with tuning.override(block_columns=2):
        yield


@pytest.mark.parametrize("spec", BY_BATCH, ids=name_of)
@pytest.mark.parametrize("way", ["shard_map", AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch(spec, way):
    mesh, loss = mesh_of(AxisType.Auto if way == "shard_map" else way, batch=4), loss_of(spec)
    if way == "shard_map":
        specs = (P(), *[P("batch")] * 3)
        loss = jax.shard_map(loss_of(spec, over="batch"), mesh=mesh, in_specs=specs, out_specs=P())
    with jax.set_mesh(mesh):
        actual = step_of(loss)(spec.init(0), *placed(batch_for(spec), mesh, "batch"))
    assert_as_alone(actual, spec)


@pytest.mark.parametrize("spec", BY_CLASS, ids=name_of)
@pytest.mark.parametrize(
    ("kind", "sizes", "batch_axis"),
    [
        (AxisType.Explicit, {"classes": 4}, "classes"),
        (AxisType.Explicit, {"batch": 2, "classes": 2}, "batch"),
        (AxisType.Auto, {"classes": 2}, None),
    ],
)
def test_sharded_classes(spec, kind, sizes, batch_axis):
    mesh = mesh_of(kind, **sizes)
    params = dl.shard_classes(spec, mesh, "classes", params=spec.init(0))
    # Under jit, an array on an Auto mesh does not show how it is split.
    loss = loss_of(spec, **({"classes_over": "classes"} if kind == AxisType.Auto else {}))
    with jax.set_mesh(mesh):
        actual = step_of(loss)(params, *placed(batch_for(spec), mesh, batch_axis))
    assert_as_alone(actual, spec)


def largest_exchange(compiled):
    collective = r"= (.*?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)"
    shapes = re.findall(r"\[([\d,]*)\]", " ".join(re.findall(collective, compiled.as_text())))
    return max(math.prod(map(int, filter(None, shape.split(",")))) for shape in shapes)


@pytest.mark.parametrize("cls", [dl.ArcFace, dl.CrossEntropy])
@pytest.mark.parametrize(
    ("kind", "classes"), [(AxisType.Explicit, 200_001), (AxisType.Auto, 200_000)]
)
def test_only_rows_are_exchanged_and_memory_falls(cls, kind, classes):
    spec, memory = cls(embedding_dim=32, n_classes=classes), []
    for devices in (2, 4):
        mesh = mesh_of(kind, classes=devices)
        params = dl.shard_classes(spec, mesh, params=spec.init(0))
        batch = placed(batch_for(spec, 64), mesh, "classes" if kind == AxisType.Explicit else None)
        with tuning.override(block_columns=None), jax.set_mesh(mesh):
            compiled = step_of(loss_of(spec)).lower(params, *batch).compile()
        assert largest_exchange(compiled) <= 64 * 32
        used = compiled.memory_analysis()
        memory.append(
            used.argument_size_in_bytes + used.output_size_in_bytes + used.temp_size_in_bytes
        )
    assert memory[1] < 0.65 * memory[0]


def test_a_contrastive_device_computes_only_its_rows():
    mesh, spec = mesh_of(AxisType.Explicit, batch=4), dl.CLIP()
    with tuning.override(block_columns=None), jax.set_mesh(mesh):
        batch = placed(batch_for(spec, 104), mesh, "batch")
        program = step_of(loss_of(spec)).lower(spec.init(0), *batch).compile().as_text()
    assert "[26,104]" in program
    assert "[104,104]" not in program


def test_checkpoints_cross_device_counts_and_frameworks(tmp_path):
    spec, path = BY_CLASS[1], tmp_path / "loss.safetensors"
    x, y, _ = batch_for(spec)
    first = dl.shard_classes(dl.nnx.Loss(spec, rngs=nnx.Rngs(0)), mesh_of(AxisType.Auto, classes=4))
    dl.save_checkpoint(first, path, params=jax.device_get(first.get_params()))
    second = dl.shard_classes(
        dl.nnx.Loss(spec, rngs=nnx.Rngs(1)), mesh_of(AxisType.Auto, classes=2)
    )
    dl.load_checkpoint(path, into=second)
    assert (first.weight.shape, second.weight.shape) == ((8, 8), (6, 8))
    in_torch = dl.torch.Loss.from_checkpoint(path)
    for loss in (first, second):
        assert_close(loss(x, y), in_torch(x, y))
        assert_close(loss.get_logits(x), in_torch.get_logits(x))
    with pytest.raises(ValueError, match="out of range"):
        first(x, y + 1)


def test_scores_inside_shard_map_are_each_devices_own():
    spec, mesh = BY_CLASS[0], mesh_of(AxisType.Auto, d=4)
    x, params = batch_for(spec)[0], dl.shard_classes(spec, mesh, params=spec.init(0))

    @jax.shard_map(mesh=mesh, in_specs=P("d"), out_specs=P("d"))
    def scores(params, x):
        return spec.get_score(x, params=params, classes_over="d")

    assert_close(scores(params, x), spec.get_score(x, params=spec.init(0)))


BOTH = ("data", "model")


@pytest.mark.parametrize("kind", [AxisType.Explicit, "shard_map"])
@pytest.mark.parametrize(
    ("classes", "batch"), [(BOTH, "data"), (BOTH, "model"), ("model", BOTH), (BOTH, BOTH[::-1])]
)
def test_axes_that_split_both_the_batch_and_the_classes(kind, classes, batch):
    spec, mesh = BY_CLASS[1], mesh_of(AxisType.Explicit, data=2, model=2)
    params, loss = dl.shard_classes(spec, mesh, classes, params=spec.init(0)), loss_of(spec)
    if kind == "shard_map":
        loss, specs = loss_of(spec, over=batch, classes_over=classes), (P(classes), *[P(batch)] * 3)
        loss = jax.shard_map(loss, mesh=mesh, in_specs=specs, out_specs=P())
    with jax.set_mesh(mesh):
        actual = step_of(loss)(params, *placed(batch_for(spec), mesh, batch))
    assert_as_alone(actual, spec)


@pytest.mark.parametrize("cls", [dl.SoftF1, dl.ArcFace])
def test_unreduced_losses_on_a_sharded_head(cls):
    spec, mesh = (
        cls(embedding_dim=4, n_classes=8, reduction="none"),
        mesh_of(AxisType.Explicit, data=2, model=2),
    )
    x, y, _ = batch_for(spec)
    params = dl.shard_classes(spec, mesh, "model", params=spec.init(0))
    actual = spec(*placed((x, y), mesh, "data"), params=params)
    assert_close(actual, spec(x, y, params=spec.init(0)))


def test_a_split_first_axis_that_holds_no_examples():
    spec, mesh = BY_CLASS[0].replace(class_axis=0), mesh_of(AxisType.Explicit, data=4)
    x, y, _ = batch_for(spec, 8)
    actual = spec(*placed((x, y), mesh, "data"), params=spec.init(0))
    assert_close(actual, spec(x, y, params=spec.init(0)))


def test_shard_classes_under_eval_shape():
    spec, mesh = BY_CLASS[0], mesh_of(AxisType.Explicit, model=2)
    shapes = jax.eval_shape(lambda p: dl.shard_classes(spec, mesh, params=p), spec.init(0))
    assert shapes["weight"].shape == (6, 8)


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_checkify_on_a_sharded_batch(kind):
    spec, mesh = BY_CLASS[0], mesh_of(kind, data=4)
    x, y, _ = batch_for(spec)
    checked = jax.jit(checkify.checkify(lambda x, y: spec(x, y, params=spec.init(0))))
    with jax.set_mesh(mesh):
        (error, value), (failure, _) = (checked(*placed((x, z), mesh, "data")) for z in (y, y + 9))
    assert error.get() is None
    assert "ArcFace" in failure.get()
    assert_close(value, spec(x, y, params=spec.init(0)))
