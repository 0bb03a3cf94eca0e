"""The fast path is invisible: every way of differentiating gives what plain torch gives."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import dualloss as dl
from dualloss import tuning
from tests.support import plain_torch
from tests.support.catalogue import CHECKED, HEAD, name_of
from tests.support.helpers import assert_close

grad = torch.autograd.grad
MODES = {}


def mode(function):
    MODES[function.__name__] = function
    return function


@mode
def scaled_in_place(f, x):
    loss = f(x)
    loss *= 3
    return grad(loss.sum(), x)[0]


@mode
def retain_graph(f, x):
    loss = f(x).sum()
    first = grad(2 * loss, x, retain_graph=True)[0].mul_(5)
    return first + grad(loss, x)[0]


@mode
def second_derivative(f, x):
    (first,) = grad(f(x).sum(), x, create_graph=True)
    return grad(first.square().sum(), x)[0]


@mode
def forward_mode(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.detach().sin()))).tangent


@mode
def batched_upstream(f, x):
    loss = f(x).sum()
    return grad(loss, x, torch.arange(3.0).double(), is_grads_batched=True)[0]


@mode
def vmap_over_backward(f, x):
    loss = f(x).sum()
    return torch.vmap(lambda g: grad(loss, x, g, retain_graph=True)[0])(torch.arange(3.0).double())


@mode
def vmap(f, x):
    return grad(torch.vmap(f)(torch.stack([x, x / 2])).sum(), x)[0]


@mode
def func_hessian(f, x):
    return torch.func.jvp(torch.func.grad(lambda x: f(x).sum()), (x,), (x.sin(),))[1]


@mode
def checkpointed(f, x):
    return grad(checkpoint(lambda x: f(x.sin()).square(), x, use_reentrant=False).sum(), x)[0]


@mode
def reentrant_checkpoint(f, x):
    checkpoint(f, x, use_reentrant=True).sum().backward()
    return x.grad


@mode
def inference_then_training(f, x):
    with torch.inference_mode():
        value = f(x)
    return value.sum().item() + grad(f(x).sum(), x)[0]


PLAIN = {
    dl.SigmoidFocal(): plain_torch.sigmoid_focal,
    dl.ArcFace(**HEAD, scale=4, class_weights=[1, 2, 3, 4, 5]): plain_torch.arcface,
    dl.CrossEntropy(**HEAD, reduction="none"): plain_torch.unreduced_cross_entropy,
    dl.SSIM(window_size=3): plain_torch.ssim,
    dl.NTXent(): plain_torch.nt_xent,
    dl.CTC(zero_infinity=True): plain_torch.ctc,
}
SPECS = list(PLAIN)


def prepared(spec, dtype=torch.float64):
    torch.manual_seed(0)
    x, *rest = (torch.tensor(a) for a in spec.examples(np.random.default_rng(0)))
    return dl.torch.Loss(spec, dtype=dtype), x.to(dtype).requires_grad_(), *rest


@pytest.mark.parametrize("spec", SPECS, ids=name_of)
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
@pytest.mark.parametrize("fuse", ["never", "always"])
def test_modes(spec, mode, fuse):
    loss, x, *rest = prepared(spec)
    expected = mode(lambda x: PLAIN[spec](spec, x, *rest, **loss.get_params()), x)
    with tuning.override(inductor=False, fuse=fuse, block_columns=2):
        assert_close(mode(lambda x: loss(x, *rest), x.detach().requires_grad_()), expected, 1e-10)


@pytest.mark.parametrize("kept_bytes", [0, 2**20])
def test_the_primitive_has_first_and_second_derivatives(kept_bytes):
    spec = dl.ASoftmax(embedding_dim=3, n_classes=5, gamma=0, lambda_max=5)

    def loss(x, weight):
        return spec(x, [0, 4], params={"weight": weight})

    inputs = [torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in (2, 5)]
    with tuning.override(fuse="never", block_columns=2, kept_bytes=kept_bytes):
        assert torch.autograd.gradcheck(loss, inputs)
        assert torch.autograd.gradgradcheck(loss, inputs)


@pytest.mark.parametrize("create_graph", [False, True])
def test_logits_computed_from_the_embeddings_are_not_counted_twice(create_graph):
    loss, x, y = prepared(dl.ASoftmax(**HEAD))
    expected = grad(loss.eval()(x, y), [x, loss.weight])
    with tuning.override(fuse="always", inductor=False):
        value = loss(x, y, loss.get_logits(x))
        actual = grad(value, [x, loss.weight], create_graph=create_graph)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, 1e-10)


def test_two_inputs_with_one_gradient_are_each_scaled_once():
    @dl.from_function
    def Sum(a, b):
        return a + b

    a, b = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    with tuning.override(fuse="always", inductor=False):
        (6 * Sum()(a, b)).backward()
    assert a.grad.tolist() == b.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("spec", CHECKED, ids=name_of)
def test_every_loss_compiles_as_one_graph(spec):
    loss, x, *rest = prepared(spec)
    mask = torch.arange(len(x)) > 0
    expected = loss.eval()(x, *rest, mask=mask).sum()
    torch.compiler.reset()
    with tuning.override(block_columns=2):
        actual = torch.compile(loss, fullgraph=True, backend="eager")(x, *rest, mask=mask).sum()
    assert_close(actual, expected, 1e-10)
    assert_close(grad(actual, x)[0], grad(expected, x)[0], 1e-10)


def test_inductor_compiles_a_stateful_sum_and_refuses_a_bad_label():
    spec = dl.ASoftmax(**HEAD) + 0.5 * dl.CrossEntropy(**HEAD)
    (loss, x, y), (twin, _, _) = prepared(spec, torch.float32), prepared(spec, torch.float32)
    compiled = torch.compile(loss, fullgraph=True)
    with tuning.override(block_columns=2):
        for _ in range(2):
            actual, expected = compiled(x, y), twin(x, y)
            assert_close(actual, expected)
        assert_close(grad(actual, loss.ASoftmax.weight)[0], grad(expected, twin.ASoftmax.weight)[0])
        assert loss.ASoftmax.step == 2
        with pytest.raises(RuntimeError, match="targets must be class indices"):
            compiled(x, y + 5)


def test_a_spec_can_be_made_inside_a_compiled_function():
    @torch.compile(fullgraph=True, backend="eager")
    def loss(x):
        return dl.Huber(delta=2)(x, torch.zeros(1))

    assert loss(torch.tensor([5.0])) == 8


def test_a_scheduled_field_does_not_recompile():
    loss, x, y = prepared(dl.ArcFace(**HEAD))
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    for step in range(1, 7):
        fields = {"margin": step / 10, "scale": 2.0 * step}
        assert_close(
            compiled(x, y, **fields), loss.spec.replace(**fields)(x, y, params=loss.get_params())
        )
    assert len(graphs) <= 2  # Dynamo tries a float as a constant first


@pytest.mark.parametrize("spec", SPECS, ids=name_of)
def test_export(spec):
    loss, x, *rest = prepared(spec)
    with tuning.override(fuse="always", block_columns=2):
        program = torch.export.export(loss, (x.detach(), *rest))
    assert "dualloss" not in str(program.graph)
    assert_close(program.module()(x.detach() / 2, *rest), loss(x / 2, *rest), 1e-10)


@pytest.mark.parametrize(
    "differentiate", [checkpointed, reentrant_checkpoint, func_hessian], ids=lambda f: f.__name__
)
def test_state_under_recomputation_is_an_error_that_names_the_way_out(differentiate):
    loss, x, y = prepared(dl.ASoftmax(**HEAD))
    with pytest.raises(RuntimeError, match="state="):
        differentiate(lambda x: loss(x, y), x)
    state = loss.spec.update(loss.get_state(), x, y)
    assert differentiate(lambda x: loss(x, y, state=state), x).isfinite().all()


def test_operators_between_lazy_logits_and_tensors_compile():
    class Moved(dl.Classifier):
        def formula(self, z):
            t = z.target.exp()
            return (t + (t * z * t - t) / t + t).with_target(t).cross_entropy()

    x, y = torch.randn(3, 4), torch.arange(3)
    t = x[range(3), y].exp()[:, None]
    expected = torch.nn.functional.cross_entropy((x * t + 2 * t - 1).scatter(1, y[:, None], t), y)
    assert_close(Moved()(x, y), expected)
    assert_close(
        torch.compile(dl.torch.Loss(Moved()), fullgraph=True, backend="eager")(x, y), expected
    )


def test_export_with_any_batch_size():
    loss, batch = (
        dl.torch.Loss(dl.ArcFace(embedding_dim=4, n_classes=100)),
        torch.export.Dim("batch"),
    )
    x, y = torch.randn(2000, 4), torch.randint(100, (2000,))
    program = torch.export.export(loss, (x[:5], y[:5]), dynamic_shapes=(({0: batch},) * 2,))
    assert_close(program.module()(x, y), loss(x, y))


def test_gradcheck_on_ctc():
    others = [torch.tensor(x) for x in ([[1, 1], [2, 3]], [6, 5], [2, 1])]
    logits = torch.randn(6, 2, 9, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: dl.CTC()(x, *others), logits)


def test_a_pure_spec_compiles_with_dynamic_sizes():
    spec, x, y = dl.CrossEntropy(class_axis=1), torch.randn(2, 4, 5), torch.randint(4, (2, 5))
    compiled = torch.compile(lambda *x: spec(*x), fullgraph=True, dynamic=True, backend="eager")
    assert_close(compiled(x, y), spec(x, y))
