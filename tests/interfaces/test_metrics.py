import numpy as np
import pytest
import torch

from dualloss import metrics


@pytest.mark.parametrize("seed", range(5))
def test_against_trying_every_threshold(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(41) % 3
    scores = rng.integers(8, size=41) + 2.0 * (labels == 2)
    rates = [
        ((scores[labels == 2] < t).mean(), (scores[labels != 2] >= t).mean()) for t in range(11)
    ]
    assert metrics.eer(labels, scores, bonafide_label=2) == np.mean(min(rates, key=np.ptp))
    cost = min(0.95 * miss + 0.5 * alarm for miss, alarm in rates) / 0.5
    assert metrics.min_dcf(
        labels, torch.tensor(scores).bfloat16(), bonafide_label=2
    ) == pytest.approx(cost)


def test_scores_that_all_tie_are_chance():
    assert metrics.eer([0, 0, 1], [3, 3, 3]) == 0.5
    assert metrics.min_dcf([0, 0, 1], [3, 3, 3]) == 1


@pytest.mark.parametrize(
    ("labels", "scores", "message"),
    [
        (["spoof", "bonafide"], [0, 1], "labels must be numbers"),
        ([1, 1], [0, 1], "both kinds"),
        ([0, 1], [0, np.nan], "NaN"),
        ([0, 1], [0], "2 labels and 1 scores"),
        ([0, 1], [[0, 1], [1, 0]], "shape"),
        ([0.3, 1], [0, 1], "the order is"),
    ],
)
def test_bad_input(labels, scores, message):
    with pytest.raises(ValueError, match=message):
        metrics.eer(labels, scores)
