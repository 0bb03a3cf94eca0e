"""Python numbers, so that a formula treats a field alike whether or not it is scheduled."""

import builtins
import math
from math import acos, atan2, cos, exp, expm1, floor, log, log1p, sin, sqrt, tanh
from typing import Any

HAS_SLOPES = False
abs = builtins.abs
log1p_of_fraction = log1p
maximum = builtins.max
minimum = builtins.min


def where(condition: bool, chosen: float, otherwise: float) -> float:
    return chosen if condition else otherwise


def zeroed(condition: bool, x: float) -> float:
    return where(condition, 0.0, x)


def with_slopes(function: Any, slopes: Any, x: float) -> Any:
    return function(x)


def log_sigmoid(x: float) -> float:
    return min(x, 0.0) - math.log1p(math.exp(-abs(x)))


def sigmoid(x: float) -> float:
    return math.exp(log_sigmoid(x))


def stop_gradient(x: float) -> float:
    return x
