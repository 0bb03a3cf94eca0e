"""Reads the loss section of a YAML or JSON file."""

import os
from typing import Any

from dualloss.config import limits
from dualloss.config.entries import read_terms, resolved
from dualloss.config.parsing import parse
from dualloss.spec import Spec, Term, WeightedSum

Path = str | os.PathLike[str]


def load(path: Path) -> Spec:
    """The spec under `model.loss` or `loss`, or of a file that holds nothing but losses.

    An unset `bonafide_label` is taken from the file's `label_map`. Nothing else in the file is
    resolved or checked.
    """
    return WeightedSum.of(load_terms(path, use_label_map=True))


def load_terms(path: Path, use_label_map: bool) -> list[Term]:
    import yaml
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    def section(key: str) -> Any:
        limits.check_references(raw, key)
        return OmegaConf.select(config, key, throw_on_missing=True) if key else config

    with open(path, "rb") as file:
        content = file.read(limits.MOST_BYTES + 1)
    try:
        config = parse(content)
        raw = OmegaConf.to_container(config)
        key = _loss_key(raw)
        losses, label_map = section(key), None
        if use_label_map and key and (label_key := _label_map_key(raw)):
            label_map = resolved(section(label_key), label_key)
    except yaml.reader.ReaderError as error:
        problem = f"{error.reason} at position {error.position}"
        raise ValueError(f"{path}: it is not UTF-8 or UTF-16 text ({problem})") from None
    except (yaml.YAMLError, OmegaConfBaseException, ValueError, OSError) as error:
        reason = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise ValueError(f"{path}: {reason}") from None
    return read_terms(losses, f"{path}: {key or 'loss'}", label_map)


def _loss_key(raw: Any) -> str:
    if not isinstance(raw, dict):
        return ""
    model = raw.get("model")
    nested = model.get("loss") if isinstance(model, dict) else None
    if nested is not None and raw.get("loss") is not None:
        same = nested in (raw["loss"], "${loss}") or raw["loss"] == "${model.loss}"
        if not same:
            raise ValueError("model.loss and loss differ; keep one of them")
    if raw.get("loss") is not None:
        return "loss"
    if nested is not None or isinstance(model, str):
        return "model.loss"
    if "type" in raw and "model" not in raw:
        return ""
    inside = f", and those of model are {list(model)!r:.200}" if isinstance(model, dict) else ""
    raise ValueError(f"found no model.loss or loss; the keys are {list(raw)!r:.200}{inside}")


def _label_map_key(raw: Any) -> str | None:
    data = raw.get("data")
    if isinstance(data, str) and data.startswith("${") and data.endswith("}"):
        data = raw.get(data[2:-1].strip())  # a section that stands under another name
    if isinstance(data, dict) and "label_map" in data:
        return "data.label_map"
    return "label_map" if "label_map" in raw else None
