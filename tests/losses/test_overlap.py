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
@pytest.mark.parametrize(
    "labels", [LABELS[0, 1], LABELS[0], LABELS, LABELS.T, LABELS[:, None].repeat(4, 1)]
)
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


@pytest.mark.parametrize("speck", [1e-9, 1e-25])
def test_generalized_dice_with_a_speck_of_a_class(backend, speck):
    labels = np.arange(4096).reshape(1, 64, 64) % 2
    t = one_hot(labels)
    t[0, 2, 0, 0] = speck
    result = run(backend, dl.GeneralizedDice(class_axis=1), one_hot(1 - labels), t)
    assert_close(result.loss, 1)
    assert np.isfinite(result.grad).all()


def test_count_leaves_out_a_sample_that_is_all_ignored():
    labels, spec = (
        np.array([[[0, 0]], [[1, 2]]]),
        dl.Dice(class_axis=1, per_sample=True, ignore_index=0),
    )
    assert spec.count(labels) == spec.count(one_hot(labels), one_hot=True) == 1
    with pytest.raises(ValueError, match="one_hot="):
        spec.count(one_hot(labels))
    filled = np.where(labels[:, None] == 0, 255, one_hot(labels))
    assert spec.replace(ignore_index=255).count(filled, one_hot=True) == 1
    weights = np.array([5.0, 3]).reshape(2, 1, 1, 1)
    assert spec.count(labels, sample_weight=weights) == 3
    assert_close(spec(one_hot(3 - labels - 3 * (labels == 0)), labels, sample_weight=weights), 1)
