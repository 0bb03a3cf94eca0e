"""The shared suite: every registered loss, on every backend and device."""

import numpy as np
import pytest

import dualloss as dl
from dualloss import tree
from tests.support.catalogue import CHECKED, HEAD, VARIANTS, name_of
from tests.support.helpers import assert_close
from tests.support.references import reduced

ONE_OF_EACH_FAMILY = [dl.SigmoidFocal(), dl.AMSoftmax(**HEAD), dl.Dice(), dl.SSIM(window_size=3)]


def test_the_catalogue_has_every_built_in():
    registered = {dl.LOSS_REGISTRY.get(name) for name in dl.LOSS_REGISTRY}
    built_in = {cls for cls in registered if cls.__module__.startswith("dualloss.")}
    assert {type(spec) for spec in CHECKED} == built_in


@pytest.mark.parametrize("spec", CHECKED, ids=name_of)
def test_backends_agree(spec, device, request):
    report = dl.testing.check(spec, devices=[device], inductor=request.config.getoption("--full"))
    assert {"random", "masked"} <= {measurement.case for measurement in report.measurements}


@pytest.mark.parametrize("spec", ONE_OF_EACH_FAMILY, ids=name_of)
def test_generated_code_agrees(spec, device):
    dl.testing.check(spec, backends=["torch fused"], dtypes=["float32"], devices=[device])


def test_a_weighted_sum_agrees(device):
    pixels = dl.MAE().named(input="pixels")
    spec = 0.5 * dl.ASoftmax(**HEAD).named("angular", input="features") + 2 * pixels
    dl.testing.check(spec, dtypes=["float32"], devices=[device], inductor=False)


@pytest.mark.parametrize("spec", VARIANTS, ids=name_of)
@pytest.mark.parametrize("seed", range(3))
def test_the_formula_is_the_papers(spec, seed):
    inputs = spec.examples(np.random.default_rng(seed))
    params = tree.map_leaves(np.float64, spec.init(seed))
    assert_close(spec(*inputs, params=params), reduced(spec, inputs, params), 1e-9)
