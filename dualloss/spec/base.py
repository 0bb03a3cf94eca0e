"""`Spec`: a loss as the pure function that users call."""

import numbers
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from dualloss import engine, ops, tree
from dualloss.frameworks import Array, framework_of, is_compiling
from dualloss.spec.definition import Definition
from dualloss.spec.fields import is_vector
from dualloss.spec.parameters import Sampler
from dualloss.spec.registry import Registry

if TYPE_CHECKING:
    from dualloss.spec.weighted_sum import WeightedSum


class Spec(Definition):
    """A loss, written once. Subclass a family, or this class if none fits.

    A direct subclass writes `formula`, which takes the inputs and returns one value for each
    example, along their leading axes. It reads parameters from `self.params` and state from
    `self.state`.
    """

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
        axis that shares the batch, and a head's classes. Any other keyword replaces a field that
        holds a number, or a list of them, for this call.
        """
        if logits is not None or len(inputs) == 3:
            inputs, logits = self.split_logits(inputs, logits)
        arguments = {
            "inputs": self.name_inputs(inputs, scheduled),
            "mask": mask,
            "sample_weight": sample_weight,
            "normalizer": normalizer,
            "logits": logits,
            "params": params,
            "state": state,
            "scheduled": self.check_scheduled(scheduled) if scheduled else None,
        }
        return engine.run(self, "_loss", arguments, (), over, classes_over)

    def count(
        self,
        targets: Any,
        *,
        mask: Any = None,
        sample_weight: Any = None,
        one_hot: bool | None = None,
        over: Any = None,
        **scheduled: Any,
    ) -> Array:
        """The mean's denominator. Micro-batches that share one `normalizer` sum to their batch.

        Without logits to compare with, targets of two or more axes can be labels or one-hot
        rows. Where their dtype and values leave a doubt, `one_hot` must say which.
        """
        arguments = {"inputs": {"targets": targets}, "mask": mask, "sample_weight": sample_weight}
        arguments["scheduled"] = self.check_scheduled(scheduled) if scheduled else None
        return engine.run(self, "_count", arguments, (one_hot,), over, None)

    def init(self, seed: Any) -> dict[str, Any]:
        """Fresh parameters: numpy's from a seed, JAX's from a key, torch's from a generator."""
        sampler = seed if isinstance(seed, Sampler) else Sampler(seed)
        own = {name: sampler.draw(parameter) for name, parameter in self.parameter_layout.items()}
        return own | tree.present({name: x.init(sampler) for name, x in self.children().items()})

    def init_state(self) -> dict[str, Any]:
        import numpy as np

        return tree.map_leaves(  # type: ignore[no-any-return]
            lambda x: np.asarray(x, np.int64 if isinstance(x, int) else np.float32),
            self.first_state(),
        )

    def update(
        self,
        state: Mapping[str, Any],
        *inputs: Any,
        mask: Any = None,
        params: Any = None,
        over: Any = None,
        classes_over: Any = None,
        **scheduled: Any,
    ) -> dict[str, Any]:
        """The state for this training step. Pass it to the step's call as `state=`."""
        named = self.name_inputs(inputs, scheduled)
        arguments = {"inputs": named, "mask": mask, "params": params, "state": state}
        arguments["scheduled"] = self.check_scheduled(scheduled) if scheduled else None
        leaves = engine.run(self, "_updated_leaves", arguments, (), over, classes_over)
        return tree.unflatten(tree.flatten(self.first_state(), []), leaves)  # type: ignore[no-any-return]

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
        """Plain data that `dualloss.build` turns into an equal spec: a mapping, or a sum's list.

        Every field is written, so that a later change of a default cannot change the spec.
        """

        def plain(value: Any) -> Any:
            return [plain(item) for item in value] if isinstance(value, tuple) else value

        fields = {name: plain(value) for name, value in self.fields().items()}
        return {"type": LOSS_REGISTRY.name_of(type(self)), **fields}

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

    # A call's arguments.

    def takes_positional_logits(self) -> bool:
        """Whether a third positional argument is `logits`."""
        return self.takes_logits() and len(self.input_names) == 2

    def split_logits(self, inputs: tuple[Any, ...], logits: Any) -> tuple[tuple[Any, ...], Any]:
        if logits is None and len(inputs) == 3 and self.takes_positional_logits():
            return inputs[:2], inputs[2]
        if logits is not None and not self.takes_logits():
            raise ValueError(f"{type(self).__name__} has no head, so it takes no logits=")
        return inputs, logits

    def name_inputs(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """The inputs by name. Those given by keyword are taken out of `keywords`."""
        names = self.input_names
        if keywords:
            inputs += tuple([keywords.pop(x) for x in names[len(inputs) :] if x in keywords])
        if len(inputs) != len(names):
            raise TypeError(
                f"{type(self).__name__} takes {len(names)} inputs ({', '.join(names)}), "
                f"got {len(inputs)}"
            )
        return dict(zip(names, inputs))  # noqa: B905

    def check_scheduled(self, scheduled: dict[str, Any]) -> dict[str, Any]:
        checked, settable = {}, list(dict.fromkeys([*self.schedulable(), *self.listable()]))
        for name, value in scheduled.items():
            if name not in settable:
                raise TypeError(
                    f"{type(self).__name__} got an unexpected keyword {name!r}; the fields that a "
                    f"call can set are: {', '.join(settable) or 'none'}"
                )
            if not is_compiling() and framework_of(value) == "numpy":
                value = self.checked(name, value)
            is_scalar = ops.is_number(value) or getattr(value, "shape", None) == ()
            forms = {"one number": name in self.schedulable(), "a vector": name in self.listable()}
            if not (
                forms["one number"]
                if is_scalar
                else forms["a vector"] and is_vector(value) and len(value)
            ):
                allowed = " or ".join([form for form, fits in forms.items() if fits])
                expected = f"{name} must be {allowed} when a call sets it"
                raise ValueError(f"{type(self).__name__}: {expected}, got {value!r:.60}")
            checked[name] = float(value) if type(value) is int else value
        return checked

    def _run_head(self, method: str, embeddings: Any, params: Any, classes_over: Any) -> Array:
        if not self.takes_logits():
            raise TypeError(f"{type(self).__name__} has no classes, and so no logits or scores")
        arguments = {"inputs": {"embeddings": embeddings}, "params": params}
        return engine.run(self, method, arguments, (), None, classes_over)


SpecClass = TypeVar("SpecClass", bound=type[Spec])
LOSS_REGISTRY = Registry(Spec)


def register_loss(name: str, *, replace: bool = False) -> Callable[[SpecClass], SpecClass]:
    """A class decorator that gives a spec its name in configs."""
    if not isinstance(name, str):
        raise TypeError(f'register_loss takes a name, as in @register_loss("MyLoss"), got {name!r}')

    def register(cls: SpecClass) -> SpecClass:
        LOSS_REGISTRY.register(name, cls, replace)
        return cls

    return register
