"""Losses for classes that have an order."""

from dualloss import ops
from dualloss.ops import Array
from dualloss.registry import register_loss
from dualloss.spec import Classifier, Logits


@register_loss("EarthMover")
class EarthMover(Classifier):
    """The squared earth mover's distance, which charges more for a miss by more ranks.

        loss = mean over classes of (cumsum(softmax(z)) − cumsum(t))²

    Shapes: as `CrossEntropy`.

    Paper: Hou, Yu and Samaras, Squared Earth Mover's Distance-based Loss for Training Deep
    Neural Networks, 2016.

    >>> print(f"{EarthMover()([[0.0, 0.0, 0.0]], [0]):.4f}")
    0.1852
    """

    def formula(self, logits: Logits) -> Array:
        gap = ops.cumsum(ops.softmax(logits.matrix) - logits.distribution)
        return ops.mean(gap**2, -1)
