"""Loss functions written once, for torch, JAX and numpy. Importing this imports no framework."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from dualloss import ops
from dualloss.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from dualloss.config import build, load
from dualloss.losses import (
    BCE,
    CLIP,
    CORAL,
    CORN,
    CTC,
    MAE,
    MSE,
    MSSSIM,
    SSIM,
    AdaFace,
    AMSoftmax,
    ArcFace,
    ASoftmax,
    CenterLoss,
    Charbonnier,
    Contrastive,
    CosineEmbedding,
    CrossEntropy,
    Dice,
    Distillation,
    EarthMover,
    FocalLoss,
    GaussianNLL,
    GeneralizedDice,
    Hinge,
    Huber,
    InfoNCE,
    IoU,
    KLDivergence,
    LogCosh,
    Lovasz,
    MarginRanking,
    MultiMargin,
    MultiSimilarity,
    NTXent,
    OCSoftmax,
    Perceptual,
    PoissonNLL,
    Poly1,
    ProxyAnchor,
    Quantile,
    SigLIP,
    SigmoidFocal,
    SmoothL1,
    SoftF1,
    SoftMargin,
    SoftmaxFocal,
    Sparsemax,
    SubCenterArcFace,
    SupCon,
    Triplet,
    Tversky,
)
from dualloss.registry import LOSS_REGISTRY, register_loss
from dualloss.sharding import shard_classes
from dualloss.spec import (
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
)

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
    "BCE",
    "CLIP",
    "CORAL",
    "CORN",
    "CTC",
    "LOSS_REGISTRY",
    "MAE",
    "MSE",
    "MSSSIM",
    "SSIM",
    "AMSoftmax",
    "ASoftmax",
    "AdaFace",
    "ArcFace",
    "CenterLoss",
    "Charbonnier",
    "Checkpoint",
    "Classifier",
    "Contrastive",
    "CosineClassifier",
    "CosineEmbedding",
    "CrossEntropy",
    "Dice",
    "Distillation",
    "EarthMover",
    "FocalLoss",
    "GaussianNLL",
    "GeneralizedDice",
    "Hinge",
    "Huber",
    "Image",
    "InfoNCE",
    "IoU",
    "KLDivergence",
    "LogCosh",
    "Logits",
    "Lovasz",
    "MarginRanking",
    "MultiMargin",
    "MultiSimilarity",
    "NTXent",
    "OCSoftmax",
    "Overlap",
    "Parameter",
    "Perceptual",
    "Pointwise",
    "PoissonNLL",
    "Poly1",
    "ProxyAnchor",
    "Quantile",
    "SigLIP",
    "SigmoidFocal",
    "SmoothL1",
    "SoftF1",
    "SoftMargin",
    "SoftmaxFocal",
    "Sparsemax",
    "Spec",
    "SubCenterArcFace",
    "SupCon",
    "Triplet",
    "Tversky",
    "WeightedSum",
    "build",
    "from_function",
    "heads",
    "load",
    "load_checkpoint",
    "ops",
    "register_loss",
    "save_checkpoint",
    "shard_classes",
]

_LAZY_SUBMODULES = ("deepfense", "linen", "metrics", "nnx", "testing", "torch")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> ModuleType:
        if name in _LAZY_SUBMODULES:
            return importlib.import_module(f"dualloss.{name}")
        raise AttributeError(f"module 'dualloss' has no attribute {name!r}")
