"""What the torch, NNX and Linen modules share: a spec, called with the variables they store."""

from typing import Any

from dualloss.ops import Array
from dualloss.spec.base import Spec

_MODULE_NAMES = ("spec", "training", "name", "parent")


class Lowered:
    """A lowering stores each parameter and state variable, and a child module for each term."""

    spec: Spec

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse_setting(name)
        is_new_spec = name == "spec" and "spec" in vars(self)
        super().__setattr__(name, value)
        for term, spec in value.children().items() if is_new_spec else ():
            if hasattr(self, term):
                getattr(self, term).spec = spec

    def _refuse_setting(self, name: str) -> None:
        """It would change nothing. A user's subclass may have its own use for the name."""
        is_ours = type(self).__module__.startswith("dualloss.")
        if is_ours and "spec" in vars(self) and name in _settings_of(self.spec):
            raise AttributeError(
                f"setting {name} on the module would have no effect. A number can go to each call, "
                "as in loss(x, y, margin=m) or weights={term: w}; for any field, assign "
                "loss.spec = loss.spec.replace(...)"
            )

    def _require_own_terms(self) -> None:
        for name, spec in self.spec.children().items():
            held = getattr(getattr(self, name, None), "spec", spec)
            if held is not spec and held != spec:
                raise ValueError(f"{name} follows its sum; assign a new sum to the sum's `spec`")

    def _read(self, name: str) -> Array:
        raise NotImplementedError

    def _write(self, name: str, value: Array) -> None:
        raise NotImplementedError

    def _shard(self, name: str, mesh: Any, axis: str | None) -> None:
        raise TypeError("this module holds no arrays; pass its params= to shard_classes")

    def _advances_state(self) -> bool:
        raise NotImplementedError

    def get_logits(self, embeddings: Any, **options: Any) -> Array:
        """The head's output, with no margin or scale in it."""
        return self.spec.get_logits(embeddings, params=self.get_params(), **options)

    def get_score(self, embeddings: Any, **options: Any) -> Array:
        """One score for each example; higher means more bonafide."""
        return self.spec.get_score(embeddings, params=self.get_params(), **options)

    def terms(self, *inputs: Any, **options: Any) -> dict[str, Array]:
        """Each term's value before its weight. The state does not advance."""
        variables = {"params": self.get_params(), "state": self.get_state()}
        return self.spec.terms(*inputs, **{**variables, **options})

    def get_params(self) -> dict[str, Any]:
        """The parameters, as the pure spec takes them."""
        return self._collect("parameter_layout")

    def get_state(self) -> dict[str, Any]:
        """The state, as the pure spec takes it."""
        return self._collect("state_layout")

    def restore(self, params: dict[str, Any], state: dict[str, Any]) -> None:
        """Copy in arrays that are laid out as `get_params` and `get_state` give them."""
        self._store(params)
        self._store(state)

    def _evaluate(self, inputs: tuple[Any, ...], options: dict[str, Any]) -> Array:
        self._require_own_terms()
        if self.spec.is_bare:
            return self.spec(*inputs, **options)
        params, state = options.pop("params", None), options.pop("state", None)
        params = self.get_params() if params is None else params
        stored = self.get_state() if state is None else {}
        owners = {name: getattr(self, name) for name in self.spec.children() if name in stored}
        advancing = [name for name in stored if owners.get(name, self)._advances_state()]
        if not advancing:
            return self.spec(*inputs, params=params, state=state or stored, **options)
        unread = ("sample_weight", "normalizer", "logits")
        shared = {key: value for key, value in options.items() if key not in unread}
        positional = self.spec.split_logits(inputs, None)[0]
        updated = self.spec.update(stored, *positional, params=params, **shared)
        advanced = {name: updated[name] for name in advancing}
        loss = self.spec(*inputs, params=params, state={**stored, **advanced}, **options)
        self._store(advanced)  # only now, so that a call which raises changes nothing
        return loss

    def _collect(self, layout: str) -> dict[str, Any]:
        values = {name: self._read(name) for name in getattr(self.spec, layout)}
        for name in self.spec.children():
            inner = getattr(self, name)._collect(layout)
            if inner:
                values[name] = inner
        return values

    def _store(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if name in self.spec.children():
                getattr(self, name)._store(value)
            else:
                self._write(name, value)


def _settings_of(spec: Spec) -> set[str]:
    """The names of the fields and weights of a spec and its terms, but for the module's own."""
    names = {"weight", "weights", "bias"}
    for each in (spec, *spec.children().values()):
        names |= {*each.field_kinds, *each.config_aliases}
    return names - {*spec.parameter_layout, *spec.state_layout, *spec.children(), *_MODULE_NAMES}


def check_spec(spec: object, module: type) -> None:
    """Refuse what is no spec, and names that would hide the module's own attributes."""
    if not isinstance(spec, Spec):
        hint = f"; call it, as in {spec.__name__}()" if isinstance(spec, type) else ""
        raise TypeError(f"Loss takes a spec, got {spec!r}{hint}")
    for name in (*spec.parameter_layout, *spec.state_layout, *spec.children()):
        if hasattr(module, name) or name in _MODULE_NAMES:
            raise ValueError(f"{name!r} is an attribute of the module; choose another name")
