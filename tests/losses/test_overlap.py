"""Overlap losses: the spellings of a target, ignored classes, scale and empty masks."""

import numpy as np
import pytest

import dualloss as dl
from tests.support.helpers import assert_close, run

OVERLAPS = [dl.Dice, dl.IoU, dl.Tversky, dl.GeneralizedDice, dl.Lovasz]
LABELS = np.array([[[0, 0, 0, 0, 0], [0, 0, 0, 1, 2]]])


def one_hot(labels):
    return np.moveaxis(np.eye(3)[labels], -1, 1)


@pytest.mark.parametrize("cls", OVERLAPS)
@pytest.mark.parametrize("labels", [LABELS[0, 1], LABELS[0], LABELS, LABELS[:, None].repeat(4, 1)])
@pytest.mark.parametrize("fields", [{}, {"activation": "sigmoid"}, {"class_axis": 1}])
def test_the_spellings_of_a_target_agree_or_are_refused(cls, labels, fields):
    p, values = np.random.default_rng(0).random(one_hot(labels).shape), []
    for targets in (labels, labels[:, None], one_hot(labels)):
        try:
            values.append(cls(**fields)(p, targets))
        except ValueError as error:
            assert "set class_axis" in str(error)  # noqa: PT017
    assert len(values) == 3 or (values and "class_axis" not in fields)
    assert np.ptp(values) < 1e-12


@pytest.mark.parametrize("cls", OVERLAPS)
@pytest.mark.parametrize("ignored", [0, 1])
@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize("spell", [np.asarray, one_hot])
def test_an_ignored_class_is_left_out(cls, ignored, per_sample, spell):
    p = np.random.default_rng(0).random((1, 3, 2, 5))
    spec = cls(class_axis=1, per_sample=per_sample)
    others = [np.delete(x, ignored, 1) for x in (p, one_hot(LABELS))]
    expected = spec(*others, mask=ignored != LABELS)
    assert_close(spec.replace(ignore_index=ignored)(p, spell(LABELS)), expected, 1e-10)


def test_an_almost_perfect_prediction_with_an_ignored_class(backend):
    p = 0.997 * one_hot(LABELS) + 0.001
    dice = run(backend, dl.Dice(ignore_index=0, class_axis=1, reduction="none"), p, LABELS)
    assert_close(dice.loss, [0, 0.003 / 1.999, 0.003 / 1.999], 1e-4)
    assert not dice.grad[:, 0].any()
    assert_close(
        run(backend, dl.SoftF1(ignore_index=0), np.log(p), LABELS).loss, 0.003 / 1.999, 1e-4
    )


@pytest.mark.parametrize("cls", OVERLAPS)
def test_a_prediction_that_is_wrong_on_many_pixels(cls):
    labels = (np.arange(512 * 512) % 2).reshape(1, 512, 512)
    assert_close(cls(class_axis=1)(one_hot(1 - labels)[:, :2], labels), 1)


@pytest.mark.parametrize("cls", OVERLAPS)
def test_an_empty_mask(backend, cls):
    assert_close(run(backend, cls(), np.ones(8), np.zeros(8)).loss, 1)
    assert run(backend, cls(), np.zeros(8), np.zeros(8)).loss == 0
