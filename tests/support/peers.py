"""DeepFense, which lives in a folder of its own: it ships top-level `tests` and `scripts`."""

import functools
import importlib.util
import sys
import types
from pathlib import Path

DEEPFENSE = Path(sys.prefix) / "peers" / "deepfense"


@functools.cache
def import_deepfense():
    if not DEEPFENSE.exists():
        raise ModuleNotFoundError("run `make setup` to install deepfense", name="deepfense")
    found = importlib.util.spec_from_file_location("deepfense", DEEPFENSE / "__init__.py")
    sys.modules["deepfense"] = importlib.util.module_from_spec(found)
    if importlib.util.find_spec("torchaudio") is None:
        # Only its audio front ends use torchaudio, which does not load beside a CPU-only torch.
        for name in ("torchaudio", "torchaudio.transforms"):
            sys.modules[name] = types.ModuleType(name)
    found.loader.exec_module(sys.modules["deepfense"])
    importlib.import_module("deepfense.models")
    return importlib.import_module("deepfense.utils.registry")


@functools.cache
def deepfense_losses():
    """Its own loss classes by name, whatever is registered later."""
    registry = import_deepfense().LOSS_REGISTRY
    return {name: registry.get(name) for name in registry.list()}
