"""Takes the heads out of a DeepFense checkpoint."""

import os
import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from dualloss import tree
from dualloss.checkpoint import Checkpoint
from dualloss.config.files import load_terms
from dualloss.deepfense.conventions import CONVENTIONS
from dualloss.deepfense.drop_in import DropIn
from dualloss.spec import WeightedSum


def import_checkpoint(
    path: str | os.PathLike[str], config: str | os.PathLike[str] | None = None
) -> Checkpoint:
    """The checkpoint's losses, which score as DeepFense scored them.

    Unless given, the config is the run's config.yaml, beside the file or one folder up. Its
    `label_map` is ignored, as it was in training.
    """
    run = _read(Path(path))
    config = _find_config(Path(path)) if config is None else config
    terms, saved = load_terms(config, use_label_map=False), run["model_state"]
    modules = [DropIn.of(_weighted_as_saved(x.spec, saved, i)) for i, x in enumerate(terms)]
    if isinstance(run.get("step"), int):
        # DeepFense saves no count of a loss's steps. The trainer's own is what it would be.
        for module in modules:
            if "step" in module.spec.state_layout:
                module.get_buffer("step").add_(run["step"])
    heads: Any = OrderedDict((key, x) for key, x in saved.items() if key.startswith("losses."))
    heads._metadata = getattr(saved, "_metadata", None)
    try:
        torch.nn.ModuleDict({"losses": torch.nn.ModuleList(modules)}).load_state_dict(heads)
    except RuntimeError as error:
        reason = " ".join(str(error).partition("\n")[2].split())
        raise ValueError(f"{path} does not fit the losses in {config}: {reason}") from None
    spec = WeightedSum.of([x.replace(spec=m.spec) for x, m in zip(terms, modules, strict=True)])

    def gathered(read: Any) -> Any:
        values = [tree.map_leaves(lambda x: x.detach().numpy(), read(m)) for m in modules]
        named = zip(spec.children(), values, strict=False)
        return {name: own for name, own in named if own} if spec.children() else values[0]

    return Checkpoint(spec, gathered(DropIn.get_params), gathered(DropIn.get_state))


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            run = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
            raise ValueError(
                f"{path} is truncated, is no torch checkpoint, or holds more than tensors and "
                f"plain values ({type(error).__name__})"
            ) from error
    if not (isinstance(run, Mapping) and isinstance(run.get("model_state"), Mapping)):
        raise ValueError(f"{path} has no 'model_state', as a DeepFense checkpoint does")
    return run


def _find_config(checkpoint: Path) -> Path:
    for folder in checkpoint.absolute().parents[:2]:
        if (folder / "config.yaml").is_file():
            return folder / "config.yaml"
    raise FileNotFoundError(f"no config.yaml beside {checkpoint} or one folder up; name the config")


def _weighted_as_saved(spec: Any, saved: Mapping[str, Any], index: int) -> Any:
    conventions = CONVENTIONS.get(type(spec))
    if conventions is None or conventions.class_weights_holder is None:
        return spec
    weights = saved.get(f"losses.{index}.{conventions.class_weights_holder}.weight")
    fits = weights is not None and weights.shape == (spec.n_classes,)
    return spec.replace(class_weights=weights) if fits else spec
