"""A weighted sum of specs is a spec."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from dualloss import ops
from dualloss.engine import Context
from dualloss.ops import Array
from dualloss.spec.base import Spec
from dualloss.spec.definition import Arguments
from dualloss.spec.record import Record
from dualloss.tree import present

if TYPE_CHECKING:
    import numpy as np


class Term(Record):
    spec: Spec
    weight: float = 1.0
    name: str | None = None
    """Keys the term's parameters. Unset, it is the spec's type, numbered if that is taken."""
    input: str | None = None
    """The entry that the term reads from dicts of inputs, targets, masks and sample weights."""


class WeightedSum(Spec):
    """Built with `+` and `*`. The first term gives the scores and takes `logits=`.

    A scheduled field goes to every term that has it, and a `normalizer` to every term; either may
    be a dict by term name instead. `weights={name: weight}` replaces terms' weights for one call.
    """

    parts: tuple[Term, ...]

    reduction: ClassVar[str] = "mean"  # type: ignore[misc]
    by_name: ClassVar[dict[str, Term]]

    @staticmethod
    def of(terms: Sequence[Term]) -> Spec:
        """The sum of `terms`; a lone unnamed term of weight 1 is its plain spec."""
        if len(terms) == 1 and terms[0] == Term(spec=terms[0].spec):
            return terms[0].spec
        return WeightedSum(parts=tuple(terms))

    def validate(self) -> None:
        by_name: dict[str, Term] = {}
        given = [term.name for term in self.parts]
        for term in self.parts:
            if isinstance(term.spec, WeightedSum):
                raise ValueError("a sum cannot be a term; name its own terms")
            name, number = term.name or type(term.spec).__name__, 1
            while term.name is None and (name in by_name or name in given):
                number += 1
                name = f"{type(term.spec).__name__}_{number}"
            if name in by_name or not name.isidentifier():
                raise ValueError(f"a term's name must be a unique identifier, got {name!r}")
            by_name[name] = term
        if len({term.spec.is_reduced() for term in self.parts}) > 1:
            raise ValueError("reduction must be 'none' for all terms of a sum or for none of them")
        object.__setattr__(self, "by_name", by_name)

    def named(self, name: str | None = None, *, input: str | None = None) -> "WeightedSum":
        if name is not None and len(self.parts) > 1:
            raise ValueError(f"{name!r} cannot name {len(self.parts)} terms; name each one")
        changes = present({"name": name, "input": input})
        return WeightedSum(parts=tuple(term.replace(**changes) for term in self.parts))

    def as_sum(self) -> "WeightedSum":
        return self

    def to_config(self) -> Any:
        def entry(term: Term) -> dict[str, Any]:
            own, config = term.changed_fields(), term.spec.to_config()
            del own["spec"]
            return {"type": config["type"], **own, **config}

        return [entry(term) for term in self.parts]

    def children(self) -> dict[str, Spec]:
        return {name: term.spec for name, term in self.by_name.items()}

    def numbers(self) -> dict[str, Any]:
        """A term's weight goes under its name, and its numbers under "name.field"."""
        terms = self.by_name.items()
        own = {f"{name}.{k}": x for name, term in terms for k, x in term.spec.numbers().items()}
        return {name: term.weight for name, term in terms} | own

    def with_numbers(self, numbers: Mapping[str, Any]) -> Self:
        by_name = {}
        for name, term in self.by_name.items():
            own = {
                k: numbers[f"{name}.{k}"] for k in term.spec.numbers() if f"{name}.{k}" in numbers
            }
            weight = numbers.get(name, term.weight)
            by_name[name] = term.unchecked_copy(spec=term.spec.with_numbers(own), weight=weight)
        arrays = any([x.spec.holds_arrays or hasattr(x.weight, "shape") for x in by_name.values()])
        return self._copy_with(parts=tuple(by_name.values()), by_name=by_name, holds_arrays=arrays)

    def is_reduced(self) -> bool:
        return self.parts[0].spec.is_reduced()

    def gives_each_example(self) -> bool:
        return self.parts[0].spec.gives_each_example()

    def is_elementwise(self) -> bool:
        return all(term.spec.is_elementwise() for term in self.parts)

    def takes_logits(self) -> bool:
        return self.parts[0].spec.takes_logits()

    def takes_positional_logits(self) -> bool:
        return self.takes_logits() and all([len(x.spec.input_names) == 2 for x in self.parts])

    def name_inputs(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        widest = self.parts[0].spec
        for term in self.parts:
            widest = term.spec if len(term.spec.input_names) > len(widest.input_names) else widest
        return widest.name_inputs(inputs, keywords)

    def check_scheduled(self, scheduled: dict[str, Any]) -> dict[str, Any]:
        """By term name. A term's weight goes under the key ""."""
        checked: dict[str, dict[str, Any]] = {name: {} for name in self.by_name}
        for field, value in scheduled.items():
            if isinstance(value, Mapping):
                values = self._for_known_terms(field, value)
            else:
                takers = [
                    name
                    for name, x in self.children().items()
                    if field in x.schedulable() + x.listable()
                ]
                values = {name: value for name in takers or list(self.by_name)[:1]}
            for name, each in values.items():
                if field == "weights" and isinstance(value, Mapping):
                    checked[name][""] = each
                else:
                    checked[name].update(self.by_name[name].spec.check_scheduled({field: each}))
        return present(checked)

    def terms(self, *inputs: Any, **options: Any) -> dict[str, Array]:
        inputs, options["logits"] = self.split_logits(inputs, options.get("logits"))
        keywords = ("mask", "sample_weight", "normalizer", "logits", "params", "state")
        arguments = present({key: options.pop(key, None) for key in keywords})
        groups = {key: options.pop(key, None) for key in ("over", "classes_over")}
        arguments["inputs"] = self.name_inputs(inputs, options)
        arguments["scheduled"] = self.check_scheduled(options)
        values = {}
        for name, term in self.by_name.items():
            own = self._arguments_of(name, arguments)
            values[name] = term.spec(
                *own.pop("inputs").values(), **own.pop("scheduled", {}), **own, **groups
            )
        return values

    def count(
        self,
        targets: Any,
        *,
        mask: Any = None,
        sample_weight: Any = None,
        one_hot: bool | None = None,
        over: Any = None,
        **scheduled: Any,
    ) -> dict[str, Array]:
        """Each term's count, by name, as `normalizer` takes them."""
        fields = self.check_scheduled(scheduled)
        return {
            name: term.spec.count(
                self._entry(name, "targets", targets),
                mask=self._entry(name, "mask", mask, optional=True),
                sample_weight=self._entry(name, "sample_weight", sample_weight, optional=True),
                one_hot=one_hot,
                over=over,
                **{field: value for field, value in fields.get(name, {}).items() if field},
            )
            for name, term in self.by_name.items()
        }

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        ranked = sorted(self.parts, key=lambda term: term.spec.example_priority)
        by_input = {term.input: term.spec.examples(rng) for term in ranked}
        if None in by_input:
            return by_input[None]
        width = max(len(inputs) for inputs in by_input.values())
        return tuple(
            {key: inputs[i] for key, inputs in by_input.items() if i < len(inputs)}
            for i in range(width)
        )

    def _run_head(self, method: str, embeddings: Any, params: Any, classes_over: Any) -> Array:
        name, term = next(iter(self.by_name.items()))
        entry = self._entry(name, "embeddings", embeddings)
        return term.spec._run_head(
            method, entry, None if params is None else params.get(name), classes_over
        )

    def _loss(self, arguments: Arguments, context: Context) -> Array:
        total = None
        for name, term in self.by_name.items():
            value = term.spec._loss(self._arguments_of(name, arguments), context)
            weight = arguments.get("scheduled", {}).get(name, {}).get("", term.weight)
            if total is not None and total.shape != value.shape:
                raise ValueError(
                    f"the terms of a sum must give one shape, got {tuple(total.shape)} "
                    f"and then {tuple(value.shape)} from {name}"
                )
            value = ops.weigh(
                weight if ops.is_number(weight) else ops.cast_like(weight, value), value
            )
            total = value if total is None else total + value
        return total

    def _update(self, arguments: Arguments, context: Context) -> dict[str, Any]:
        stateful = [(name, spec) for name, spec in self.children().items() if spec.state_layout]
        return {
            name: x._update(self._arguments_of(name, arguments), context) for name, x in stateful
        }

    def _arguments_of(self, name: str, arguments: Arguments) -> Arguments:
        names = self.by_name[name].spec.input_names
        given = list(arguments["inputs"].values())
        normalizer = arguments.get("normalizer")
        if isinstance(normalizer, Mapping):
            if name not in self._for_known_terms("normalizer", normalizer):
                raise ValueError(f"WeightedSum: normalizer must have an entry for {name}")
            normalizer = normalizer[name]
        scheduled = arguments.get("scheduled", {}).get(name, {})
        own = {
            "inputs": {key: self._entry(name, key, given[i]) for i, key in enumerate(names)},
            "mask": self._entry(name, "mask", arguments.get("mask"), optional=True),
            "sample_weight": self._entry(
                name, "sample_weight", arguments.get("sample_weight"), True
            ),
            "normalizer": normalizer,
            "logits": arguments.get("logits") if name == next(iter(self.by_name)) else None,
            "params": self._for_known_terms("params", arguments.get("params", {})).get(name),
            "state": self._for_known_terms("state", arguments.get("state", {})).get(name),
            "scheduled": {field: value for field, value in scheduled.items() if field},
        }
        return present(own)

    def _entry(self, name: str, argument: str, value: Any, optional: bool = False) -> Any:
        if not isinstance(value, Mapping):
            return value
        key = self.by_name[name].input
        known = [term.input for term in self.parts]
        if optional and all([given in known for given in value]):
            return value.get(key)
        if optional or key not in value:
            expected = f"keys among {known}" if optional else f"the key input={key!r} of {name}"
            raise ValueError(f"WeightedSum: {argument} must have {expected}, got {list(value)}")
        return value[key]

    def _for_known_terms(self, argument: str, values: Mapping[str, Any]) -> Mapping[str, Any]:
        if not all([name in self.by_name for name in values]):
            expected = f"be keyed by term names, {list(self.by_name)}"
            raise ValueError(f"WeightedSum: {argument} must {expected}, got {list(values)}")
        return values

    def __repr__(self) -> str:
        def written(term: Term) -> str:
            naming = ", ".join(
                f"{k}={v!r}" for k, v in present({"name": term.name, "input": term.input}).items()
            )
            return f"{term.weight!r} * {term.spec!r}" + (f".named({naming})" if naming else "")

        return " + ".join(map(written, self.parts))
