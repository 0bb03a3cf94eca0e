"""Loss functions written once, for torch, JAX and numpy. Importing this imports no framework."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from dualloss import losses, ops
from dualloss.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from dualloss.config import build, load
from dualloss.losses import *
from dualloss.sharding import shard_classes
from dualloss.spec import (
    LOSS_REGISTRY,
    Classifier,
    CosineClassifier,
    Image,
    Logits,
    Overlap,
    Parameter,
    Pointwise,
    Spec,
    WeightedSum,
    from_function,
    heads,
    register_loss,
)
from dualloss.tuning import fusion

if TYPE_CHECKING:
    from dualloss import deepfense as deepfense
    from dualloss import linen as linen
    from dualloss import metrics as metrics
    from dualloss import nnx as nnx
    from dualloss import testing as testing
    from dualloss import torch as torch

__version__ = "0.1.0.dev0"

# The lazy submodules stay out, or a star import would replace the user's `torch`.
__all__ = [
    "LOSS_REGISTRY",
    "Checkpoint",
    "Classifier",
    "CosineClassifier",
    "Image",
    "Logits",
    "Overlap",
    "Parameter",
    "Pointwise",
    "Spec",
    "WeightedSum",
    "build",
    "from_function",
    "fusion",
    "heads",
    "load",
    "load_checkpoint",
    "ops",
    "register_loss",
    "save_checkpoint",
    "shard_classes",
]
__all__ += losses.__all__

_LAZY_SUBMODULES = ("deepfense", "linen", "metrics", "nnx", "testing", "torch")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> ModuleType:
        if name in _LAZY_SUBMODULES:
            return importlib.import_module(f"dualloss.{name}")
        raise AttributeError(f"module 'dualloss' has no attribute {name!r}")
