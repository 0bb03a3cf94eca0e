"""The families of losses that compare embeddings with each other."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.primitives.product import Product
from dualloss.spec.base import Spec
from dualloss.spec.call import Call, both, keep
from dualloss.spec.families.batch import InBatch
from dualloss.spec.families.headed import operand_dtype
from dualloss.spec.fields import Domain
from dualloss.spec.logits.heads import cosines
from dualloss.spec.logits.lazy import Logits
from dualloss.spec.logits.sources import Source

if TYPE_CHECKING:
    import numpy as np


class Similarities:
    """The cosines of this device's anchors with the whole batch, which are not built."""

    def __init__(
        self, call: Call, anchors: Array, others: Array, counted: Array | None, labels: Array | None
    ) -> None:
        """Without `labels`, an anchor's one positive is the entry of `others` in its own place."""
        rows = call.group.rows(anchors)
        self._counted = None if counted is None else ops.broadcast_to(counted, anchors.shape[:1])
        self._places = rows.start + ops.arange(anchors.shape[0], anchors)
        self._is_paired = labels is None
        self._labels = self._places if labels is None else labels
        self._all_labels = rows.gather(self._labels)
        self._own = rows.own
        counts = ops.broadcast_to(call.constant(1.0), anchors.shape[:1])
        self._all_counts = rows.gather(keep(self._counted, counts))
        # Another device may have a mask though this one has none.
        masked = counted is not None or call.group.size > 1
        switch = ops.where(self._all_counts > 0, call.constant(0.0), -math.inf) if masked else None
        columns = rows.gather(others / ops.magnitude(others))
        # In a tight cluster the gradient is a small difference, which half precision would lose.
        rounding = operand_dtype(call) if self._is_paired else None
        self._product = cosines(anchors, columns, rounding)._replace(bias=switch)

    @property
    def logits(self) -> Logits:
        """As lazy logits, with the entry in each anchor's own place as its target."""
        return Logits(Source(keep(self._counted, self._places, -1), None, 1, self._product))

    def n_positives(self) -> Array:
        """How many other embeddings that count have each anchor's label."""
        return keep(
            self._counted, self._own(ops.sum_by_label(self._all_counts, self._all_labels)) - 1
        )

    def n_negatives(self) -> Array:
        return keep(self._counted, ops.sum(self._all_counts) - 1 - self.n_positives())

    def mean_positive(self) -> Array:
        """The mean cosine to an anchor's positives. It is linear, so it needs no matrix."""
        columns = self._product.operand(self._product.weight)
        units = columns * (ops.inverse_norm(columns) * self._all_counts)[:, None]
        positives = self._own(ops.sum_by_label(units, self._all_labels) - units)
        return ops.divide_or_zero(ops.sum(self._own(units) * positives, -1), self.n_positives())

    def logsumexp_of_others(self, scale: Array) -> Array:
        """Over everything but the anchor itself."""
        shift, rest = self._product.scaled(scale).logsumexp(self._places)
        return shift + rest

    def in_blocks(self, function: Callable[..., Array], *arguments: Array) -> Array:
        """`function(cos, positive, negative, *arguments)` gives one value for each anchor.

        It gets some rows of the cosines, and masks for them. An argument is a number, or one
        number an anchor; pass every field and parameter that the function uses.
        """
        product, is_paired = self._product._replace(bias=None), self._is_paired
        operand_dtype = product.operand_dtype
        zeros = 0 * ops.stop_gradient(product.row_scale)
        per_anchor = [(zeros + argument)[:, None] for argument in arguments]

        def in_block(
            rows: Array, scale: Array, places: Array, labels: Array, *rest: Array
        ) -> Array:
            *own, units, all_labels, counts = rest
            cos = Product(rows, units, None, scale, True, operand_dtype).matrix()
            same, counts = labels[:, None] == all_labels, counts > 0
            positive = same if is_paired else same & ~ops.one_hot(places, units.shape[0])
            return function(cos, positive & counts, ~same & counts, *own)

        split = [product.rows, product.row_scale, self._places, self._labels, *per_anchor]
        shared = [product.weight, self._all_labels, self._all_counts]
        return ops.map_blocks(in_block, split, shared, product.weight.shape[0])


class Paired(InBatch):
    """Two batches in which row i matches row i, and all other rows are negatives.

    `formula` takes the `Similarities` of the first to the second, and a function that gives those
    of the second to the first. It returns one value for each pair.
    """

    input_names: ClassVar[tuple[str, ...]] = ("queries", "keys")

    def evaluate(self, call: Call) -> Array:
        counted = call.counted((self.check_embeddings(call),))
        call.require_same_shape(call.inputs)
        a, b = self.read_embeddings(call, 0, counted), self.read_embeddings(call, 1, counted)
        forward = Similarities(call, a, b, counted, None)
        values = self.formula(forward, lambda: Similarities(call, b, a, counted, None))
        return call.reduce(self.reduction, values, counted)


class Labelled(InBatch):
    """One batch, in which embeddings that share a label are positives. Labels are any integers.

    `formula` takes the batch's `Similarities` and returns one value for each anchor.
    """

    ignore_index: int | None = -100

    input_names: ClassVar[tuple[str, ...]] = ("embeddings", "labels")
    example_priority: ClassVar[int] = 1

    def terms_per_anchor(self, pairs: Similarities) -> Array | None:
        """What each anchor adds to the mean's denominator, if not 1."""
        return None

    def evaluate(self, call: Call) -> Array:
        size, labels = self.check_embeddings(call), call.inputs[1]
        labels = labels[:, 0] if tuple(labels.shape) == (size, 1) else labels
        call.drop_unit_axis(1, 2)
        if tuple(labels.shape) != (size,):
            raise call.error("labels", f"have the shape {(size,)}", tuple(labels.shape))
        counted = call.counted((size,))
        if ops.is_floating(labels):
            labels = keep(counted, labels)
            call.require_exact(labels, "labels")
        labels = ops.to_index(labels)
        counted = both(counted, None if self.ignore_index is None else labels != self.ignore_index)
        x = self.read_embeddings(call, 0, counted)
        pairs = Similarities(call, x, x, counted, labels)
        values = self.formula(pairs)
        # An anchor with no pair has no loss, but a NaN in it must still show.
        values = values + 0 * ops.sum(ops.stop_gradient(x), -1)
        return call.reduce(self.reduction, values, counted, self.terms_per_anchor(pairs))

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        return rng.normal(size=(9, 5)), rng.permutation([7, 7, 7, 7, 2, 2, 2, 40, -3])


class Tuples(Spec):
    """Like-shaped embeddings, [..., dimension], and perhaps a `target` for each tuple of them."""

    target_domain: ClassVar[Domain | None] = None

    def read_inputs(self, call: Call) -> list[Array]:
        inputs = [call.floating(x) for x in call.inputs]
        embeddings = inputs if self.target_domain is None else inputs[:-1]
        call.require_same_shape(tuple(embeddings))
        # Unequal stand-ins: a distance of 0 would send every length down the slower, rescaled path.
        kept = [call.without_uncounted(x, 0.5 + index) for index, x in enumerate(embeddings)]
        if self.target_domain is None:
            return kept
        shape = tuple(kept[0].shape[:-1])
        if tuple(inputs[-1].shape) != shape:
            raise call.error("target", f"have the shape {shape}", tuple(inputs[-1].shape))
        target = call.without_uncounted(inputs[-1], 1.0)
        return [*kept, call.within(self.target_domain, target, call.inputs[-1], "target")]

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        *embeddings, last = (rng.normal(0, 0.7, (8, 5)) for _ in self.input_names)
        domain = self.target_domain
        return *embeddings, last if domain is None else domain.sample(rng, (8,))
