"""Specs as the modules that DeepFense's detector builds, calls and checkpoints."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from dualloss import losses
from dualloss.config import build
from dualloss.config.entries import resolved
from dualloss.deepfense.conventions import CONVENTIONS, scoring_as_deepfense
from dualloss.spec.base import LOSS_REGISTRY
from dualloss.spec.families.headed import Headed
from dualloss.torch import Loss


class DropIn(Loss):
    """Any spec with a head, built from a DeepFense config. The detector applies `weight`.

    DeepFense's own four losses keep its checkpoint keys, its logits and its scores.
    """

    type_name: ClassVar[str | None] = None
    spec: Any

    def __init__(self, config: Mapping[str, Any], type_name: str | None = None) -> None:
        config = dict(resolved(config, "loss"))
        entry = config | {"type": type_name or self.type_name or config.get("type")}
        spec: Any = build(entry).as_sum().parts[0].spec
        if not spec.parameter_layout:
            raise ValueError(f"{entry['type']}: embedding_dim must be set, to give the loss a head")
        if type(spec) is losses.AMSoftmax and "class_weights" not in {
            *config,
            *(config.get("args") or ()),
        }:
            spec = spec.replace(class_weights=[0.5] * spec.n_classes)  # type: ignore[operator]
        self._adopt(spec)
        self.config = config

    @classmethod
    def of(cls, spec: Any) -> "DropIn":
        drop_in = cls.__new__(cls)
        drop_in._adopt(spec)
        return drop_in

    def _adopt(self, spec: Any) -> None:
        super().__init__(scoring_as_deepfense(spec))
        self.conventions = CONVENTIONS.get(type(spec))
        if self.conventions is None:
            return
        holder = torch.nn.Module()
        for name in spec.parameter_layout:
            value = getattr(self, name).detach()
            delattr(self, name)
            if self.conventions.transposed:
                value = torch.nn.functional.normalize(value).T.contiguous()  # DeepFense's start
            holder.register_parameter(name, torch.nn.Parameter(value))
        self.add_module(self.conventions.holder, holder)
        if self.conventions.class_weights_holder and spec.class_weights is not None:
            weights = torch.nn.Module()
            weights.register_buffer("weight", torch.tensor(spec.class_weights))
            self.add_module(self.conventions.class_weights_holder, weights)
        for name in spec.state_layout:
            self.register_buffer(name, getattr(self, name), persistent=False)

    @property
    def bonafide_label(self) -> int:
        return self.spec.bonafide_label  # type: ignore[no-any-return]

    @property
    def spoof_label(self) -> int:
        return self.spec.spoof_label  # type: ignore[no-any-return]

    def forward(self, embeddings: Any, targets: Any, logits: Any = None, **options: Any) -> Any:
        # Scaled logits are no cosines, and a zero embedding's cannot be turned back into them.
        return super().forward(
            embeddings, targets, logits=None if self._scales() else logits, **options
        )

    def get_logits(self, embeddings: Any, **options: Any) -> Any:
        if not self._scales():
            return super().get_logits(embeddings, **options)
        scaled = self.spec.replace(score_rule="scaled_all")
        return scaled.get_score(embeddings, params=self.get_params(), **options)

    def _shard(self, name: str, mesh: Any, axis: str | None) -> None:
        raise TypeError("a drop-in keeps DeepFense's layout; shard a dualloss.torch.Loss instead")

    def _scales(self) -> bool:
        return self.conventions is not None and self.spec.score_rule.startswith("scaled")

    def _stored(self, name: str) -> Any:
        conventions = getattr(self, "conventions", None)
        if conventions is None or name in self.spec.state_layout:
            return super()._stored(name)
        value = getattr(getattr(self, conventions.holder), name)
        return value.T if conventions.transposed else value

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # DeepFense loads strictly, so the state cannot have keys of its own.
        if self.conventions is not None and hasattr(destination, "_metadata"):
            state = {name: self._stored(name).item() for name in self.spec.state_layout}
            destination._metadata[prefix[:-1]].update(state)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, metadata: Any, *rest: Any
    ) -> None:
        super()._load_from_state_dict(state_dict, prefix, metadata, *rest)
        if self.conventions is None:
            return
        for name in set(self.spec.state_layout) & set(metadata):
            self._write(name, metadata[name])
        saved = state_dict.get(f"{prefix}{self.conventions.class_weights_holder}.weight")
        if saved is not None and saved.shape == (len(self.spec.class_weights or ()),):
            self.spec = self.spec.replace(class_weights=saved)


class CrossEntropy(DropIn):
    type_name = "CrossEntropy"


class AMSoftmax(DropIn):
    type_name = "AMSoftmax"


class ASoftmax(DropIn):
    type_name = "ASoftmax"


class OCSoftmax(DropIn):
    type_name = "OCSoftmax"


def register() -> list[str]:
    """Put every registered spec that can have a head into DeepFense's registry; give their names.

    Call it after your own losses are registered, and before the detector is built.
    """
    importlib.import_module("deepfense.models")  # or its own losses would later replace these
    register_loss = importlib.import_module("deepfense.utils.registry").register_loss
    classes = {cls.type_name: cls for cls in (CrossEntropy, AMSoftmax, ASoftmax, OCSoftmax)}
    names = [name for name in LOSS_REGISTRY if issubclass(LOSS_REGISTRY.get(name), Headed)]
    for name in names:
        register_loss(name)(classes.get(name) or functools.partial(DropIn, type_name=name))
    return names
