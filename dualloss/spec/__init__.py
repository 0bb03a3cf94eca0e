"""`Spec` and its families, which own shapes, masks and reduction so that a loss is only maths."""

from dualloss.spec import heads
from dualloss.spec.base import Spec
from dualloss.spec.call import Call
from dualloss.spec.classifier import Classifier, CosineClassifier
from dualloss.spec.fields import PROBABILITY, Count, Fraction, NonNegative, Positive, Range
from dualloss.spec.function import from_function
from dualloss.spec.image import Image, Window
from dualloss.spec.logits import Logits
from dualloss.spec.overlap import Overlap, PooledClassifier
from dualloss.spec.parameters import Parameter
from dualloss.spec.pointwise import Pointwise
from dualloss.spec.weighted_sum import Term, WeightedSum

__all__ = [
    "PROBABILITY",
    "Call",
    "Classifier",
    "CosineClassifier",
    "Count",
    "Fraction",
    "Image",
    "Logits",
    "NonNegative",
    "Overlap",
    "Parameter",
    "Pointwise",
    "PooledClassifier",
    "Positive",
    "Range",
    "Spec",
    "Term",
    "WeightedSum",
    "Window",
    "from_function",
    "heads",
]
