"""Python numbers, so that a formula treats a field alike whether or not it is scheduled."""

import builtins
import math
from math import acos, atan2, cos, exp, expm1, floor, log, log1p, sin, sqrt, tanh

from dualloss.backends.shared import is_known_within, run_plain, unchanged, with_slopes

abs, maximum, minimum = builtins.abs, builtins.max, builtins.min
log1p_of_fraction, stop_gradient = log1p, unchanged
binary_cross_entropy = log_sigmoid = softplus = run_plain


def where(condition: bool, chosen: float, otherwise: float) -> float:
    return chosen if condition else otherwise


def zeroed(condition: bool, x: float) -> float:
    return where(condition, 0.0, x)


def sigmoid(x: float) -> float:
    return math.exp(min(x, 0.0)) / (1 + math.exp(-abs(x)))
