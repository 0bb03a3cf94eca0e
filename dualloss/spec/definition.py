"""What a loss or a family defines, and how one call's arguments are bound to it."""

import inspect
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from dualloss import ops, tree
from dualloss.backends.dispatch import backend_of
from dualloss.engine import Context
from dualloss.frameworks import Array, Shape
from dualloss.spec import pytrees
from dualloss.spec.call import Call
from dualloss.spec.parameters import Parameter
from dualloss.spec.record import Record
from dualloss.spec.variables import Variables

if TYPE_CHECKING:
    import numpy as np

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


class Definition(Record):
    """The half of `Spec` that subclasses write."""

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
    is_bare: ClassVar[bool]
    """Whether it has no parameters and no state, nor have its terms."""
    number_names: ClassVar[tuple[str, ...]]
    holds_arrays: ClassVar[bool] = False
    """Whether a call must take its numbers as arrays, as when it has passed through `jit`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        pytrees.register(cls)
        for name in sorted(_CALL_KEYWORDS & set(cls.field_kinds)):
            raise TypeError(
                f"{cls.__name__}: {name} is an argument of every call; rename the field"
            )
        if "formula" in vars(cls) and cls.evaluate is Definition.evaluate:
            cls.input_names = tuple(inspect.signature(cls.formula).parameters)[1:]

    def __post_init__(self) -> None:
        super().__post_init__()
        pytrees.catch_up()
        self.validate()
        numbers = [name for name in self.schedulable() if type(getattr(self, name)) is float]
        object.__setattr__(self, "number_names", tuple(numbers))
        object.__setattr__(self, "parameter_layout", self.parameters())
        object.__setattr__(self, "state_layout", self.state_variables())
        bare_terms = all([term.is_bare for term in self.children().values()])
        object.__setattr__(
            self, "is_bare", bare_terms and not (self.parameter_layout or self.state_layout)
        )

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
        values = self._values(inputs)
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

    def _values(self, inputs: list[Array]) -> Array:
        return self.formula(*inputs)

    def _example_shape(self, targets: Array) -> Shape:
        return tuple(targets.shape[: targets.ndim - self.feature_axes])

    # What the lowerings and the engine ask.

    def children(self) -> Mapping[str, Any]:
        """The specs inside this one, by the names that key their parameters."""
        return {}

    def schedulable(self) -> list[str]:
        """The fields that a call can set to a number."""
        return [
            name
            for name, kind in self.field_kinds.items()
            if kind.is_real and name not in self.fixed_fields
        ]

    def listable(self) -> list[str]:
        """The fields that a call can set to a vector."""
        kinds = self.field_kinds.items()
        return [name for name, kind in kinds if kind.item and name not in self.fixed_fields]

    def numbers(self) -> dict[str, Any]:
        """The values that a compiled program could take as inputs."""
        return {name: getattr(self, name) for name in self.number_names}

    def with_numbers(self, numbers: Mapping[str, Any]) -> Self:
        """A copy with some `numbers` replaced by anything at all. A call checks them."""
        constants = [self._is_constant(*each) for each in {**self.numbers(), **numbers}.items()]
        return self._copy_with(**numbers, holds_arrays=not all(constants))

    def _is_constant(self, name: str, value: Any) -> bool:
        return value is ... or (
            type(value) is float and self.field_kinds[name].convert(value) == value
        )

    def _copy_with(self, **changes: Any) -> Self:
        return self.unchecked_copy(**changes, _origin=self.__dict__.get("_origin", self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """An optimizer's state is a spec with any numbers, which no constructor would take."""
        origin = self.__dict__.get("_origin")
        return self.__reduce__() if origin is None else (_with_numbers, (origin, self.numbers()))

    def skeleton(self) -> tuple[Self, str]:
        """All of the spec but its `numbers`. Its layouts are part of it, as they may use them."""
        layouts = [(x.parameter_layout, x.state_layout) for x in (self, *self.children().values())]
        return self.with_numbers(dict.fromkeys(self.numbers(), ...)), repr(layouts)

    def class_parameters(self, prefix: str = "") -> list[str]:
        """The paths of the parameters that have a row for each class."""
        named = self.children().items()
        return [path for name, x in named for path in x.class_parameters(f"{prefix}{name}.")]

    def first_state(self) -> dict[str, Any]:
        """The state of this spec and of its terms, as plain numbers."""
        terms = {name: x.first_state() for name, x in self.children().items()}
        return {**self.state_layout, **tree.present(terms)}

    def is_mean(self) -> bool:
        """Whether the loss is a mean over independent examples, so that micro-batches add up."""
        return True

    def is_reduced(self) -> bool:
        return self.reduction != "none"

    def gives_each_example(self) -> bool:
        """Whether the result has an entry for each example."""
        return not self.is_reduced()

    def leads_with_examples(self, ndim: int) -> bool:
        """Whether axis 0 of a first input with `ndim` axes runs over examples."""
        return all([term.leads_with_examples(ndim) for term in self.children().values()])

    def is_elementwise(self) -> bool:
        """Whether the formula is cheap enough to compute again in place of storing it."""
        return self.evaluate.__func__ is Definition.evaluate and not self.parameter_layout  # type: ignore[attr-defined]

    def works_in_blocks(self) -> bool:
        """Whether the spec may use the log-sum-exp primitive."""
        return bool(self.parameter_layout) or any(
            x.works_in_blocks() for x in self.children().values()
        )

    def takes_logits(self) -> bool:
        return False

    def field_error(self, name: str, expected: str) -> ValueError:
        got = f"{getattr(self, name)!r:.200}"
        return ValueError(f"{type(self).__name__}: {name} must {expected}, got {got}")

    # The jobs that the engine runs.

    def _require_mean(self, what: str) -> None:
        if not self.is_mean():
            raise ValueError(f"{type(self).__name__} is no mean over examples, so it has no {what}")

    def _bind(self, arguments: Arguments, context: Context) -> tuple[Self, Call]:
        """The call, and a copy of this spec with its parameters, state and scheduled fields."""
        call = Call(type(self).__name__, arguments, context)
        call.require_arrays(inputs_too=not self.takes_containers())
        if call.normalizer is not None:
            self._require_mean("normalizer")
        bound = self._scheduled(call, arguments)
        by_class = self.class_parameters() if self.parameter_layout else []
        params = Variables.of_parameters(call, self.parameter_layout, by_class)
        state = Variables.of_state(call, self.state_layout, arguments.get("state"))
        object.__setattr__(bound, "params", params)
        object.__setattr__(bound, "state", state)
        return bound, call

    def _scheduled(self, call: Call, arguments: Arguments) -> Self:
        """A copy of this spec with the fields that the call sets, checked."""
        values, scheduled = self.fields(), arguments.get("scheduled", {})
        if self.holds_arrays:
            scheduled = {k: x for k, x in self.numbers().items() if hasattr(x, "shape")} | scheduled
        for name, value in scheduled.items():
            kind = self.field_kinds[name]
            limits = kind.item.limits if kind.item and value.ndim else kind.limits
            if limits is not None:
                call.require_within(limits, value, name)
            if value.ndim:
                call.require(ops.abs(value) != math.inf, value, name, "be finite")
            values[name] = (
                call.floating(value) + 0
            )  # a copy, which `x *= 2` in a formula may change
        bound = object.__new__(type(self))
        for name, value in values.items():
            object.__setattr__(bound, name, value)
        return bound

    def _loss(self, arguments: Arguments, context: Context) -> Array:
        bound, call = self._bind(arguments, context)
        return bound.evaluate(call)

    def _count(self, arguments: Arguments, context: Context, one_hot: bool | None) -> Array:
        self._require_mean("count")
        targets = next(iter(tree.by_path(arguments["inputs"]).values()))
        call = Call(
            type(self).__name__, arguments, context, backend_of(targets).widest_float(targets)
        )
        return call.total_count(self._scheduled(call, arguments).denominator(call, one_hot))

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

    def _updated_leaves(self, arguments: Arguments, context: Context) -> tuple[Array, ...]:
        state = tree.by_path(self._update(arguments, context))
        return tuple([state[path] for path in tree.by_path(self.first_state())])


def _with_numbers(origin: Definition, numbers: dict[str, Any]) -> Definition:
    return origin.with_numbers(numbers)
