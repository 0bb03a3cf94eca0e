"""`Spec` and its families, which own shapes, masks and reduction so that a loss is only maths."""

from dualloss.spec.base import LOSS_REGISTRY, Spec, register_loss
from dualloss.spec.call import Call
from dualloss.spec.families.classifier import Classifier, CosineClassifier
from dualloss.spec.families.divergence import Divergence
from dualloss.spec.families.features import Features
from dualloss.spec.families.image import Image, Window
from dualloss.spec.families.ordinal import Ordinal, Thresholds
from dualloss.spec.families.overlap import Overlap
from dualloss.spec.families.pairs import Labelled, Paired, Similarities, Tuples
from dualloss.spec.families.pointwise import Pointwise
from dualloss.spec.families.pooled import Entries, PooledClassifier
from dualloss.spec.families.proxies import Members, Proxies
from dualloss.spec.families.transcription import Transcription
from dualloss.spec.fields import (
    BINARY,
    NON_NEGATIVE,
    PROBABILITY,
    SIGN,
    Count,
    Domain,
    Fraction,
    NonNegative,
    Positive,
    Range,
)
from dualloss.spec.function import from_function
from dualloss.spec.logits import heads
from dualloss.spec.logits.lazy import Logits
from dualloss.spec.parameters import Parameter
from dualloss.spec.weighted_sum import Term, WeightedSum

__all__ = [
    "BINARY",
    "LOSS_REGISTRY",
    "NON_NEGATIVE",
    "PROBABILITY",
    "SIGN",
    "Call",
    "Classifier",
    "CosineClassifier",
    "Count",
    "Divergence",
    "Domain",
    "Entries",
    "Features",
    "Fraction",
    "Image",
    "Labelled",
    "Logits",
    "Members",
    "NonNegative",
    "Ordinal",
    "Overlap",
    "Paired",
    "Parameter",
    "Pointwise",
    "PooledClassifier",
    "Positive",
    "Proxies",
    "Range",
    "Similarities",
    "Spec",
    "Term",
    "Thresholds",
    "Transcription",
    "Tuples",
    "WeightedSum",
    "Window",
    "from_function",
    "heads",
    "register_loss",
]
