"""The family of losses over several feature maps of one batch."""

import math
from typing import ClassVar

from dualloss import ops, tree
from dualloss.ops import Array
from dualloss.spec.base import Spec
from dualloss.spec.call import Call
from dualloss.spec.fields import NonNegative


class Features(Spec):
    """Takes two like lists or dicts of arrays, or two arrays. `formula` compares them entrywise.

    An example's loss is the sum over the maps of `layer_weights` times its mean in each.
    """

    layer_weights: tuple[NonNegative, ...] | None = None

    input_names: ClassVar[tuple[str, ...]] = ("prediction", "target")

    def takes_containers(self) -> bool:
        return True

    def evaluate(self, call: Call) -> Array:
        predictions, targets = tree.by_path(call.inputs[0]), tree.by_path(call.inputs[1])
        if set(predictions) != set(targets):
            raise call.error("target", f"have the maps {list(predictions)}", list(targets))
        if self.layer_weights is not None and isinstance(call.inputs[0], dict):
            expected = "be a list to go with layer_weights: JAX reorders a dict"
            raise call.error("prediction", expected, "a dict")
        weights = (1.0,) * len(predictions) if self.layer_weights is None else self.layer_weights
        if len(weights) != len(predictions):
            raise self.field_error("layer_weights", f"have one for each of {len(predictions)} maps")
        shape = tuple(call.like.shape[:1])
        counted, total = call.counted(shape), 0.0
        for weight, name in zip(weights, predictions, strict=True):
            pair = call.floating(predictions[name]), call.floating(targets[name])
            call.require_same_shape(pair)
            if not shape or tuple(pair[0].shape[:1]) != shape:
                raise call.error(
                    "every map", f"start with the batch, {shape}", tuple(pair[0].shape)
                )
            values = self.formula(*[call.without_uncounted(x, 0.5) for x in pair])
            flat = values.reshape(*shape, math.prod(values.shape[1:]))
            total = total + ops.weigh(weight, ops.mean(flat, 1))
        return call.reduce(self.reduction, total, counted)

    def denominator(self, call: Call, one_hot: bool | None) -> Array:
        shape = tuple(call.like.shape[:1])
        return call.count(shape, call.counted(shape))
