"""A loss as one safetensors file that every lowering reads."""

import json
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dualloss import ops, tree
from dualloss.backends.dispatch import backend_of
from dualloss.config import build
from dualloss.frameworks import HALF_DTYPES, Array
from dualloss.lowered import Lowered
from dualloss.spec import Spec

FORMAT_VERSION = 1
_LAYOUTS = {"params": "parameter_layout", "state": "state_layout"}


class Checkpoint(NamedTuple):
    """A spec with its parameters and state, as the pure function takes them."""

    spec: Spec
    params: dict[str, Any]
    state: dict[str, Any]

    @property
    def variables(self) -> dict[str, Any]:
        """As `dualloss.linen.Loss(spec).apply` takes them."""
        return {"params": self.params, "batch_stats": self.state}


def save_checkpoint(
    loss: Lowered | Checkpoint | Spec,
    path: str | os.PathLike[str],
    *,
    params: Mapping[str, Any] | None = None,
    state: Mapping[str, Any] | None = None,
    variables: Mapping[str, Any] | None = None,
) -> None:
    """Write a torch or NNX module, a spec with `params` and `state`, or Linen's `variables`.

    The file at `path` is replaced whole or not at all. Half precision is widened to float32.
    """
    from safetensors.numpy import save

    if variables is not None:
        params, state = variables.get("params", {}), variables.get("batch_stats", {})
    if isinstance(loss, Checkpoint):
        params, state = loss.params, loss.state
    elif isinstance(loss, Lowered) and params is None:
        params, state = loss.get_params(), loss.get_state()
    elif not isinstance(loss, (Spec, Lowered)):
        raise TypeError(f"save_checkpoint takes a loss and then a path, got {loss!r:.80} first")
    spec = loss if isinstance(loss, Spec) else loss.spec
    given = tree.by_path({"params": params or {}, "state": state or {}})
    arrays = {key: _to_numpy(value) for key, value in given.items()}
    expected = _shapes(spec)
    for key in set(spec.class_parameters("params.")) & set(arrays):
        n_classes = expected[key][0]
        if arrays[key].ndim and not arrays[key][n_classes:].any():
            arrays[key] = arrays[key][:n_classes]  # without the padding of `shard_classes`
    _check_arrays(spec, arrays, "cannot save")
    metadata = {"dualloss_format": str(FORMAT_VERSION), "spec": json.dumps(spec.to_config())}
    _write_atomically(Path(path), save(arrays, metadata))


def load_checkpoint(
    path: str | os.PathLike[str], into: Lowered | None = None, *, same_spec: bool = True
) -> Checkpoint:
    """Read a file, as numpy arrays, and copy it `into` a torch or NNX module if one is given.

    The module's spec must equal the file's; with `same_spec=False`, only their arrays must fit.
    After an error the module is as it was.
    """
    checkpoint, arrays = _read(path)
    if into is not None:
        if same_spec and into.spec != checkpoint.spec:
            raise ValueError(
                f"{path} holds {checkpoint.spec!r:.400}, but the module is {into.spec!r:.400}; "
                "pass same_spec=False to load its arrays regardless"
            )
        _check_arrays(into.spec, arrays, f"{path} does not fit")
        into.restore(checkpoint.params, checkpoint.state)
    return checkpoint


def _read(path: str | os.PathLike[str]) -> tuple[Checkpoint, dict[str, Array]]:
    from safetensors import SafetensorError, safe_open

    if not Path(path).is_file():
        raise FileNotFoundError(f"{path} is not a file")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = metadata.get("dualloss_format")
            if version is None or "spec" not in metadata:
                raise ValueError("it is a safetensors file, but dualloss did not write it")
            if version != str(FORMAT_VERSION):
                raise ValueError(f"its format is {version!r}; this dualloss reads {FORMAT_VERSION}")
            spec = build(json.loads(metadata["spec"]))
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated or is no safetensors file ({error})") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    _check_arrays(spec, arrays, f"{path} does not fit")
    nested: dict[str, Any] = {"params": {}, "state": {}}
    for key, array in arrays.items():
        *parents, name = key.split(".")
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[name] = array
    return Checkpoint(spec, nested["params"], nested["state"]), arrays


def _shapes(spec: Spec) -> dict[str, tuple[int, ...]]:
    def shapes(spec: Spec, prefix: str, layout: str) -> dict[str, tuple[int, ...]]:
        own = {f"{prefix}.{k}": getattr(v, "shape", ()) for k, v in getattr(spec, layout).items()}
        for name, child in spec.children().items():
            own |= shapes(child, f"{prefix}.{name}", layout)
        return own

    return {
        k: v for kind, layout in _LAYOUTS.items() for k, v in shapes(spec, kind, layout).items()
    }


def _check_arrays(spec: Spec, arrays: dict[str, Array], problem: str) -> None:
    expected = _shapes(spec)
    found = {key: array.shape for key, array in arrays.items()}
    if found != expected:
        raise ValueError(f"{problem} {spec!r:.400}: expected the arrays {expected}, got {found}")


def _to_numpy(x: Array) -> Array:
    import numpy as np

    x = x if hasattr(x, "dtype") else np.asarray(x)
    x = ops.cast(x, "float32") if ops.dtype_name(x) in HALF_DTYPES else x
    return np.asarray(backend_of(x).to_numpy(x), order="C")


def _write_atomically(path: Path, content: bytes) -> None:
    path = path.resolve()  # a symbolic link keeps pointing at the file
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: its folder does not exist")
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
