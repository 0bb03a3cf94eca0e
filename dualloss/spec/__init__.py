"""`Spec` and its families, which own shapes, masks and reduction so that a loss is only maths."""

from dualloss.spec import heads
from dualloss.spec.base import Spec
from dualloss.spec.call import Call
from dualloss.spec.classifier import Classifier, CosineClassifier
from dualloss.spec.distributions import Divergence
from dualloss.spec.features import Features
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
from dualloss.spec.image import Image, Window
from dualloss.spec.logits import Logits
from dualloss.spec.ordinal import Ordinal, Thresholds
from dualloss.spec.overlap import Overlap
from dualloss.spec.pairs import Labelled, Paired, Similarities, Tuples
from dualloss.spec.parameters import Parameter
from dualloss.spec.pointwise import Pointwise
from dualloss.spec.pooled import Entries, PooledClassifier
from dualloss.spec.proxies import Members, Proxies
from dualloss.spec.sequences import Transcription
from dualloss.spec.weighted_sum import Term, WeightedSum

__all__ = [
    "BINARY",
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
]
