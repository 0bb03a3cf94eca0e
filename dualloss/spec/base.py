"""`Spec`: what every loss is, and the pure function that it stands for."""

import inspect
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from dualloss import engine, ops
from dualloss.engine import Context
from dualloss.ops.dispatch import Array, Shape, backend_of, framework_of
from dualloss.spec.call import Call
from dualloss.spec.parameters import Parameter, Sampler
from dualloss.spec.record import Record
from dualloss.spec.variables import Variables

if TYPE_CHECKING:
    import numpy as np

    from dualloss.spec.weighted_sum import WeightedSum

Arguments = dict[str, Any]
_CALL_KEYWORDS = {
    "mask",
    "sample_weight",
    "normalizer",
    "logits",
    "params",
    "state",
    "over",
    "classes_over",
}


class Spec(Record):
    """A loss, written once. Subclass a family, or this class if none fits.

    A direct subclass writes `formula`, which takes the inputs and returns one value for each
    example, along their leading axes. It reads parameters from `self.params` and state from
    `self.state`.
    """

    reduction: Literal["mean", "sum", "none"] = "mean"

    input_names: ClassVar[tuple[str, ...]] = ()
    """Taken from the signature of `formula`, unless a family sets them."""
    feature_axes: ClassVar[int] = 0
    """How many trailing axes of the targets belong to one example."""
    config_aliases: ClassVar[dict[str, str | None]] = {}
    """Other spellings that a config may use for a field. None marks a key with no effect."""
    fixed_fields: ClassVar[tuple[str, ...]] = ()
    """Number fields that a call cannot set."""
    target_index: ClassVar[int] = -1
    """Which input `count` takes."""
    example_priority: ClassVar[int] = 0
    """In a sum, the term with the highest gives the `examples`: it is the hardest to please."""
    params: ClassVar[Variables]
    state: ClassVar[Variables]
    parameter_layout: ClassVar[dict[str, Parameter]]
    state_layout: ClassVar[dict[str, float]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in sorted(_CALL_KEYWORDS & set(cls.field_kinds)):
            raise TypeError(
                f"{cls.__name__}: {name} is an argument of every call; rename the field"
            )
        if "formula" in vars(cls) and cls.evaluate is Spec.evaluate:
            cls.input_names = tuple(inspect.signature(cls.formula).parameters)[1:]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.validate()
        object.__setattr__(self, "parameter_layout", self.parameters())
        object.__setattr__(self, "state_layout", self.state_variables())

    # What a spec or a family writes.

    def formula(self, *inputs: Any, **_: Any) -> Array:
        raise NotImplementedError(f"{type(self).__name__} has no formula")

    def validate(self) -> None:
        """Raise `ValueError` if the fields do not fit together."""

    def parameters(self) -> dict[str, Parameter]:
        return {}

    def state_variables(self) -> dict[str, float]:
        """Each state variable's first value. An int stays an int."""
        return {}

    def next_state(self, call: Call) -> dict[str, Array]:
        """`self.state` after one more training step."""
        return {}

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        """Small valid inputs, as numpy arrays, for the parity check."""
        return tuple(rng.normal(size=(6, 5)) for _ in self.input_names)

    def read_inputs(self, call: Call) -> list[Array]:
        """The inputs for `formula`: in the computing dtype, with masked entries replaced."""
        inputs: list[Array] = []
        for x in call.inputs:
            labels = len(inputs) > 0 and "int" in ops.dtype_name(x)
            x = ops.to_index(x) if labels else call.floating(x)
            inputs.append(call.without_uncounted(x, 0 if labels else 0.5))
        return inputs

    def evaluate(self, call: Call) -> Array:
        """The reduced loss. A family overrides this."""
        inputs = self.read_inputs(call)
        values = self.formula(*inputs)
        shape, shapes = tuple(values.shape), [tuple(x.shape) for x in inputs]
        for name, x in zip(call.names, inputs, strict=True):
            if x.ndim > 0 and (*x.shape, 1) in shapes:
                raise call.error(name, f"not broadcast against {(*x.shape, 1)}", tuple(x.shape))
            if tuple(x.shape[: len(shape)]) != shape:
                expected = f"start with the shape that the formula returned, {shape}"
                raise call.error(name, expected, tuple(x.shape))
        if shape == () and inputs[0].ndim > self.feature_axes:
            expected = "return one value for each example, and leave the mean to `reduction`"
            raise call.error("formula", expected, "one number")
        if call.normalizer is not None and shape != self._example_shape(inputs[self.target_index]):
            axes = inputs[self.target_index].ndim - len(shape)
            expected = f"be {axes}, for `count` to match the formula"
            raise call.error("feature_axes", expected, self.feature_axes)
        return call.reduce(self.reduction, values, call.counted(shape))

    def denominator(self, call: Call, one_hot: bool | None) -> Array:
        """What `count` returns. The call's only input is the targets."""
        shape = self._example_shape(call.inputs[0])
        return call.count(shape, call.counted(shape))

    def takes_containers(self) -> bool:
        """Whether an input may be a list or a dict of arrays."""
        return False

    def _example_shape(self, targets: Array) -> Shape:
        return tuple(targets.shape[: targets.ndim - self.feature_axes])

    # The pure function.

    def __call__(
        self,
        *inputs: Any,
        mask: Any = None,
        sample_weight: Any = None,
        normalizer: Any = None,
        logits: Any = None,
        params: Mapping[str, Any] | None = None,
        state: Mapping[str, Any] | None = None,
        over: Any = None,
        classes_over: Any = None,
        **scheduled: Any,
    ) -> Array:
        """The loss of torch, JAX or numpy arrays, as an array of the same kind.

        `mask` is True where an example counts. `normalizer` replaces the mean's denominator.
        `logits` stands in for the head. `over` and `classes_over` name the process group or mesh
        axis that shares the batch, and a head's classes. Any other keyword replaces a number field
        for this call.
        """
        inputs, logits = self.split_logits(inputs, logits)
        arguments = present(
            inputs=self.name_inputs(inputs, scheduled),
            mask=mask,
            sample_weight=sample_weight,
            normalizer=normalizer,
            logits=logits,
            params=params,
            state=state,
            scheduled=self.check_scheduled(scheduled),
        )
        return engine.run(self, "_loss", arguments, over=over, classes_over=classes_over)

    def count(
        self,
        targets: Any,
        *,
        mask: Any = None,
        sample_weight: Any = None,
        one_hot: bool | None = None,
        over: Any = None,
    ) -> Array:
        """The mean's denominator. Micro-batches that share one `normalizer` sum to their batch.

        Without logits to compare with, targets of two or more axes can be labels or one-hot
        rows. Where their dtype and values leave a doubt, `one_hot` must say which.
        """
        arguments = present(inputs={"targets": targets}, mask=mask, sample_weight=sample_weight)
        return engine.run(self, "_count", arguments, one_hot, over=over)

    def init(self, seed: Any) -> dict[str, Any]:
        """Fresh parameters: numpy's from a seed, JAX's from a key, torch's from a generator."""
        sampler = seed if isinstance(seed, Sampler) else Sampler(seed)
        own = {name: sampler.draw(parameter) for name, parameter in self.parameter_layout.items()}
        return own | present(**{name: x.init(sampler) for name, x in self.children().items()})

    def init_state(self) -> dict[str, Any]:
        import numpy as np

        own = {
            name: np.asarray(value, np.int64 if isinstance(value, int) else np.float32)
            for name, value in self.state_layout.items()
        }
        return own | present(**{name: x.init_state() for name, x in self.children().items()})

    def update(
        self,
        state: Mapping[str, Any],
        *inputs: Any,
        mask: Any = None,
        params: Any = None,
        over: Any = None,
        classes_over: Any = None,
    ) -> dict[str, Any]:
        """The state for this training step. Pass it to the step's call as `state=`."""
        arguments = present(
            inputs=self.name_inputs(inputs, {}), mask=mask, params=params, state=state
        )
        return engine.run(self, "_update", arguments, over=over, classes_over=classes_over)  # type: ignore[no-any-return]

    def get_logits(self, embeddings: Any, *, params: Any = None, classes_over: Any = None) -> Array:
        """The head's output, with no margin or scale in it."""
        return self._run_head("_logits", embeddings, params, classes_over)

    def get_score(self, embeddings: Any, *, params: Any = None, classes_over: Any = None) -> Array:
        """One score for each example; higher means more bonafide."""
        return self._run_head("_score", embeddings, params, classes_over)

    def terms(self, *inputs: Any, **options: Any) -> dict[str, Array]:
        """Each term's value before its weight. A plain spec is its own only term."""
        return {type(self).__name__: self(*inputs, **options)}

    def to_config(self) -> Any:
        """Plain data that `dualloss.build` turns into an equal spec."""
        from dualloss.config import to_config

        return to_config(self)

    # Weighted sums.

    def named(self, name: str | None = None, *, input: str | None = None) -> "WeightedSum":
        """This spec as a term: `name` keys its parameters, and `input` picks its inputs."""
        from dualloss.spec.weighted_sum import Term, WeightedSum

        return WeightedSum(parts=(Term(spec=self, name=name, input=input),))

    def as_sum(self) -> "WeightedSum":
        return self.named()

    def __mul__(self, weight: float) -> "Spec":
        if not isinstance(weight, numbers.Real):
            return NotImplemented
        terms = self.as_sum()
        return terms.of([term.replace(weight=term.weight * weight) for term in terms.parts])

    __rmul__ = __mul__
    __array_ufunc__: ClassVar[None] = None

    def __truediv__(self, divisor: float) -> "Spec":
        return self * (1 / divisor)

    def __add__(self, other: "Spec") -> "Spec":
        if not isinstance(other, Spec):
            return NotImplemented
        return self.as_sum().of([*self.as_sum().parts, *other.as_sum().parts])

    def __sub__(self, other: "Spec") -> "Spec":
        return self + -1 * other

    def __radd__(self, other: int) -> "Spec":
        return self if other == 0 else NotImplemented  # the start of `sum`

    # What the lowerings and the engine ask.

    def children(self) -> dict[str, "Spec"]:
        """The specs inside this one, by the names that key their parameters."""
        return {}

    def class_parameters(self, prefix: str = "") -> list[str]:
        """The paths of the parameters that have a row for each class."""
        named = self.children().items()
        return [path for name, x in named for path in x.class_parameters(f"{prefix}{name}.")]

    def is_mean(self) -> bool:
        """Whether the loss is a mean over independent examples, so that micro-batches add up."""
        return True

    def is_reduced(self) -> bool:
        return self.reduction != "none"

    def is_elementwise(self) -> bool:
        """Whether the formula is cheap enough to compute again in place of storing it."""
        return self.evaluate.__func__ is Spec.evaluate and not self.parameter_layout  # type: ignore[attr-defined]

    def works_in_blocks(self) -> bool:
        """Whether the spec may use the log-sum-exp primitive."""
        return bool(self.parameter_layout) or any(
            x.works_in_blocks() for x in self.children().values()
        )

    def takes_logits(self) -> bool:
        return False

    def takes_positional_logits(self) -> bool:
        """Whether a third positional argument is `logits`."""
        return self.takes_logits() and len(self.input_names) == 2

    def split_logits(self, inputs: tuple[Any, ...], logits: Any) -> tuple[tuple[Any, ...], Any]:
        if logits is None and len(inputs) == 3 and self.takes_positional_logits():
            return inputs[:2], inputs[2]
        if logits is not None and not self.takes_logits():
            raise ValueError(f"{type(self).__name__} has no head, so it takes no logits=")
        return inputs, logits

    def field_error(self, name: str, expected: str) -> ValueError:
        got = f"{getattr(self, name)!r:.200}"
        return ValueError(f"{type(self).__name__}: {name} must {expected}, got {got}")

    def name_inputs(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """The inputs by name. Those given by keyword are taken out of `keywords`."""
        names = self.input_names
        inputs += tuple([keywords.pop(name) for name in names[len(inputs) :] if name in keywords])
        if len(inputs) != len(names):
            raise TypeError(
                f"{type(self).__name__} takes {len(names)} inputs ({', '.join(names)}), "
                f"got {len(inputs)}"
            )
        return dict(zip(names, inputs, strict=True))

    def schedulable(self) -> list[str]:
        return [
            name
            for name, kind in self.field_kinds.items()
            if kind.is_real and name not in self.fixed_fields
        ]

    def check_scheduled(self, scheduled: dict[str, Any]) -> dict[str, Any]:
        checked = {}
        for name, value in scheduled.items():
            if name not in self.schedulable():
                raise TypeError(
                    f"{type(self).__name__} got an unexpected keyword {name!r}; the fields that a "
                    f"call can set are: {', '.join(self.schedulable()) or 'none'}"
                )
            if not engine.is_compiling() and framework_of(value) == "numpy":
                value = self.checked(name, value)
            if not (ops.is_number(value) or getattr(value, "shape", None) == ()):
                expected = f"{name} must be one number when a call sets it"
                raise ValueError(f"{type(self).__name__}: {expected}, got {value!r:.60}")
            checked[name] = float(value) if type(value) is int else value
        return checked

    def _run_head(self, method: str, embeddings: Any, params: Any, classes_over: Any) -> Array:
        if not self.takes_logits():
            raise TypeError(f"{type(self).__name__} has no classes, and so no logits or scores")
        return engine.run(
            self,
            method,
            present(inputs={"embeddings": embeddings}, params=params),
            classes_over=classes_over,
        )

    def _require_mean(self, what: str) -> None:
        if not self.is_mean():
            raise ValueError(f"{type(self).__name__} is no mean over examples, so it has no {what}")

    def _bind(self, arguments: Arguments, context: Context) -> tuple[Self, Call]:
        """The call, and a copy of this spec with its parameters, state and scheduled fields."""
        call = Call(type(self).__name__, arguments, context)
        call.require_arrays(inputs_too=not self.takes_containers())
        if call.normalizer is not None:
            self._require_mean("normalizer")
        bound = object.__new__(type(self))
        values = {
            **self.fields(),
            **{name: call.floating(x) for name, x in arguments.get("scheduled", {}).items()},
            "params": Variables.of_parameters(call, self.parameter_layout, self.class_parameters()),
            "state": Variables.of_state(call, self.state_layout, arguments.get("state")),
        }
        for name, value in values.items():
            object.__setattr__(bound, name, value)
        return bound, call

    def _loss(self, arguments: Arguments, context: Context) -> Array:
        bound, call = self._bind(arguments, context)
        return bound.evaluate(call)

    def _count(self, arguments: Arguments, context: Context, one_hot: bool | None) -> Array:
        self._require_mean("count")
        targets = next(iter(engine.tree.by_path(arguments["inputs"]).values()))
        call = Call(
            type(self).__name__, arguments, context, backend_of(targets).widest_float(targets)
        )
        return call.total_count(self.denominator(call, one_hot))

    def _update(self, arguments: Arguments, context: Context) -> dict[str, Any]:
        # A context of its own: the loss's call reports any bad value.
        bound, call = self._bind(
            arguments, Context(context.autocast, False, context.group, context.classes)
        )
        bound.state.keep_integers()
        return {
            name: ops.stop_gradient(ops.cast_like(value, bound.state.raw(name)))
            for name, value in bound.next_state(call).items()
        }


def present(**arguments: Any) -> Arguments:
    """The arguments that are neither None nor an empty mapping."""
    return {
        name: value
        for name, value in arguments.items()
        if value is not None and not (isinstance(value, Mapping) and len(value) == 0)
    }
