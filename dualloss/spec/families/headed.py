"""What all losses on class logits share: the optional head, the class axis and the scores."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from dualloss import ops
from dualloss.engine import Context
from dualloss.frameworks import HALF_DTYPES, Array
from dualloss.primitives.product import Product
from dualloss.primitives.shards import Shards
from dualloss.spec.base import Spec
from dualloss.spec.call import Call, keep, squeezed
from dualloss.spec.definition import Arguments
from dualloss.spec.fields import Count, Index, is_vector
from dualloss.spec.logits import heads
from dualloss.spec.logits.lazy import Logits
from dualloss.spec.logits.sources import Cosines, Source
from dualloss.spec.logits.targets import (
    TARGET_SHAPES,
    Targets,
    find_axis,
    require_a_batch_or_an_axis,
    targets_fit,
    without_unit_axis,
)
from dualloss.spec.parameters import Parameter

if TYPE_CHECKING:
    import numpy as np

ScoreRule = Literal["default", "bonafide", "all", "scaled", "scaled_all"]


class Headed(Spec):
    """Takes logits, or embeddings and a linear head when `embedding_dim` is set.

    `score_rule` is one of:

    - "default": with two classes the bonafide logit minus the other; with more, the bonafide logit
    - "bonafide": the bonafide logit
    - "all": every logit
    - "scaled", "scaled_all": "default" and "all", on the logits as a margin loss scales them
    """

    embedding_dim: Count | None = None
    n_classes: Count | None = None
    use_bias: bool = True
    class_axis: int | None = None
    ignore_index: int | None = -100
    bonafide_label: Index = 1
    score_rule: ScoreRule = "default"

    input_names: ClassVar[tuple[str, ...]] = ("embeddings", "targets")
    example_priority: ClassVar[int] = 2
    per_class_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that may hold a list with one entry for each class."""

    def head(self) -> heads.Head | None:
        if self.embedding_dim is None:
            return None
        return heads.Linear(self.embedding_dim, self.n_classes, self.use_bias)

    def classes_for(self, n_logits: int) -> int:
        """The number of classes that so many logits stand for."""
        return n_logits

    def scaled(self, logits: Logits) -> Logits:
        """The logits as the softmax sees them, but for the margin."""
        return logits

    def score(self, logits: Logits) -> Array:
        if self.score_rule in ("scaled", "scaled_all"):
            logits = self.scaled(logits)
        if self.score_rule in ("all", "scaled_all"):
            return logits.matrix
        if logits.n_classes == 2 and self.score_rule != "bonafide":
            return logits.column(self.bonafide_label) - logits.column(self.spoof_label)
        return logits.column(self.bonafide_label)

    @property
    def spoof_label(self) -> int:
        return 0 if self.bonafide_label else 1

    def validate(self) -> None:
        if self.embedding_dim is not None and self.n_classes is None:
            object.__setattr__(self, "n_classes", 2)
        if self.n_classes is not None:
            if self.n_classes < 2:
                raise self.field_error("n_classes", "be at least 2")
            self._check_classes(self.n_classes)
            self._check_bonafide_label(self.n_classes)

    def parameters(self) -> dict[str, Parameter]:
        try:
            head = self.head()
        except ValueError as error:
            raise ValueError(f"{type(self).__name__}: {error}") from None
        return {} if head is None else head.parameters()

    def takes_logits(self) -> bool:
        return True

    def leads_with_examples(self, ndim: int) -> bool:
        return ndim > 1 and self.class_axis not in (0, -ndim)

    def listed_classes(self) -> int | None:
        """The number of classes, if the fields tell it."""
        lists = [getattr(self, name) for name in self.per_class_fields]
        lengths = [len(values) for values in lists if is_vector(values)]
        return self.n_classes or (lengths[0] if lengths else None)

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        n_classes = self.listed_classes() or 5
        width = self.embedding_dim or n_classes * 2 - self.classes_for(n_classes)
        x = rng.normal(0, 2, (6, width))
        return x.T if self.class_axis in (0, -2) else x, rng.integers(n_classes, size=6)

    def takes_probabilities(self) -> bool:
        """Whether targets with a class axis are probabilities, and not logits."""
        return True

    def targets_to_count(self, call: Call, axis: int | None, n_classes: int | None) -> Targets:
        """The targets of `count`. `axis` is their class axis; None for labels."""
        if n_classes is not None:
            self._check_classes(n_classes)
        given, unit = call.inputs[0], 1 if self.class_axis is None else self.class_axis
        if axis is not None:
            call.drop_unit_axis(axis, given.ndim)
        elif 0 < unit < given.ndim - 1 and given.shape[unit] == 1:
            call.drop_unit_axis(unit, given.ndim)
            given = squeezed(given, unit)
        return Targets(call, given, n_classes, axis, self.ignore_index, self.takes_probabilities())

    def class_parameters(self, prefix: str = "") -> list[str]:
        weight = self.parameter_layout.get("weight")
        names = [] if weight is None or weight.shape[0] == 1 else ["weight", "bias"]
        return [prefix + name for name in names if name in self.parameter_layout]

    def class_axis_of(self, call: Call) -> int:
        return self._find_class_axis(call, call.inputs[0], call.inputs[1])

    def read_targets(self, call: Call, axis: int) -> Targets:
        x, given = call.inputs
        n_classes = self._n_classes(x, axis)
        if n_classes < 2:
            expected = "have a logit for each of at least 2 classes (BCE takes one an example)"
            raise call.error("the input", expected, f"the shape {tuple(x.shape)}")
        self._check_classes(n_classes)
        is_known = self.class_axis is not None or self.listed_classes() is not None
        require_a_batch_or_an_axis(call, x, given, is_known)
        given = without_unit_axis(given, x.ndim, axis)
        call.drop_unit_axis(axis, x.ndim)
        axis_in_targets = axis if given.ndim == x.ndim else None
        checked = self.takes_probabilities()
        return Targets(call, given, n_classes, axis_in_targets, self.ignore_index, checked)

    def read(self, call: Call) -> tuple[Source, Targets]:
        """The call's logits and targets, checked, with uncounted examples replaced."""
        x, axis = call.floating(call.inputs[0]), self.class_axis_of(call)
        targets = self.read_targets(call, axis)
        return self._source(call, x, axis, targets), targets

    def _n_classes(self, x: Array, axis: int) -> int:
        if self.embedding_dim is not None and self.n_classes is not None:
            return self.n_classes
        return self.classes_for(x.shape[axis])

    def _find_class_axis(self, call: Call, x: Array, targets: Array | None) -> int:
        def fits(axis: int) -> bool:
            n_classes = self._n_classes(x, axis)
            if self.embedding_dim is not None and x.shape[axis] != self.embedding_dim:
                return False
            if x.shape[axis] == 0 or (self.n_classes is not None and n_classes != self.n_classes):
                return False
            return targets is None or targets_fit(targets, x.shape, axis, n_classes)

        def describe() -> str:
            facts = [f"{name} is {getattr(self, name)}" for name in ("embedding_dim", "n_classes")]
            facts = [fact for fact in facts if not fact.endswith("None")]
            if targets is not None:
                facts.append(f"the targets' shape is {tuple(targets.shape)} {TARGET_SHAPES}")
            return " and ".join(facts) or "nothing else is known"

        return find_axis(call.name, ("class_axis", self.class_axis), x.shape, fits, describe)

    def _check_classes(self, n_classes: int) -> None:
        for name in self.per_class_fields:
            values = getattr(self, name)
            if is_vector(values) and len(values) != n_classes:
                raise self.field_error(name, f"have one entry for each of the {n_classes} classes")

    def _check_bonafide_label(self, n_classes: int) -> None:
        if self.bonafide_label >= n_classes:
            raise self.field_error("bonafide_label", f"be one of the {n_classes} classes")

    def _source(self, call: Call, x: Array, axis: int, targets: Targets | None) -> Source:
        head = self.head()
        labels = None if targets is None else targets.labels
        counted = None if targets is None else targets.counted_along(axis)
        matrix = None
        if call.logits is not None:
            width = x.shape[axis] if head is None else head.n_outputs
            shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
            if tuple(call.logits.shape) != shape:
                expected = f"have the shape that get_logits gives, {shape}"
                raise call.error("logits", expected, tuple(call.logits.shape))
            matrix = call.floating(call.logits)
        if head is None:
            return Source(
                labels, x if matrix is None else matrix, axis, None, None, counted, counted is None
            )
        embeddings = ops.moveaxis(keep(counted, x, 1.0), axis, -1)

        def project(embeddings: Array) -> Any:
            product = head.project(embeddings, self.params, operand_dtype(call))
            is_built = isinstance(product, Product) and not product.is_large()
            return product.widened() if is_built else product

        product = None
        if self.params.are_shards:
            product = Shards.of(
                project, embeddings, call.context.classes, call.group, head.n_outputs
            )
        elif matrix is None or call.params:
            product = project(embeddings)
        matrix = None if matrix is None else ops.moveaxis(keep(counted, matrix), axis, -1)
        kind = Cosines if targets is None and isinstance(head, heads.Cosine) else Source
        return kind(labels, matrix, x.ndim - 1, product, embeddings, all_count=counted is None)

    def _unlabelled(self, call: Call) -> tuple[Logits, int]:
        x = call.floating(call.inputs[0])
        axis = self._find_class_axis(call, x, None)
        return Logits(self._source(call, x, axis, None)), axis

    def _logits(self, arguments: Arguments, context: Context) -> Array:
        bound, call = self._bind(arguments, context)
        logits, axis = bound._unlabelled(call)
        return ops.moveaxis(logits.matrix, -1, axis)

    def _score(self, arguments: Arguments, context: Context) -> Array:
        bound, call = self._bind(arguments, context)
        logits, axis = bound._unlabelled(call)
        bound._check_bonafide_label(bound._n_classes(call.inputs[0], axis))
        return bound.score(logits)


def operand_dtype(call: Call) -> str | None:
    """The half-precision dtype that a head's matrix products take, if any."""
    if call.dtype == "float64":
        return None
    given = ops.dtype_name(call.like)
    return given if given in HALF_DTYPES else call.context.autocast
