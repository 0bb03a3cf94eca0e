"""Elementwise ops. At a kink the slope is the mean of the two sides; where one is infinite, 0."""

import math
from typing import NamedTuple

from dualloss.ops.arrays import limits
from dualloss.ops.dispatch import Array, backend_of, framework_of, is_number


def exp(x: Array) -> Array:
    return backend_of(x).exp(x)


def expm1(x: Array) -> Array:
    return backend_of(x).expm1(x)


def log(x: Array) -> Array:
    return backend_of(x).log(x)


def log1p(x: Array) -> Array:
    return backend_of(x).log1p(x)


def sin(x: Array) -> Array:
    return backend_of(x).sin(x)


def cos(x: Array) -> Array:
    return backend_of(x).cos(x)


def tanh(x: Array) -> Array:
    return backend_of(x).tanh(x)


def floor(x: Array) -> Array:
    """Slope 0 everywhere."""
    return backend_of(x).floor(stop_gradient(x))


def isinf(x: Array) -> Array:
    return abs(stop_gradient(x)) == math.inf  # Inductor does not vectorise torch.isinf


def stop_gradient(x: Array) -> Array:
    return backend_of(x).stop_gradient(x)


def where(condition: Array, chosen: Array, otherwise: Array) -> Array:
    return backend_of(condition, chosen, otherwise).where(condition, chosen, otherwise)


def abs(x: Array) -> Array:
    """Slope 0 at 0."""
    return backend_of(x).abs(x)


def maximum(a: Array, b: Array) -> Array:
    """Slope ½ to each at a tie."""
    return backend_of(a, b).maximum(a, b)


def minimum(a: Array, b: Array) -> Array:
    """Slope ½ to each at a tie."""
    return backend_of(a, b).minimum(a, b)


def relu(x: Array) -> Array:
    """Slope ½ at 0."""
    return maximum(x, 0.0)


def clip(x: Array, low: Array, high: Array) -> Array:
    """Slope ½ at either bound."""
    return minimum(maximum(x, low), high)


def sqrt(x: Array) -> Array:
    """Slope 0 at 0."""
    zero = x == 0
    return where(zero, 0.0, backend_of(x).sqrt(where(zero, 1.0, x)))


def arccos(x: Array) -> Array:
    """Slope 0 at ±1, and past them, where rounding can put a cosine."""
    acos = backend_of(x).acos
    edge = abs(x) >= 1
    return where(edge, acos(stop_gradient(clip(x, -1.0, 1.0))), acos(where(edge, 0.0, x)))


def arctan2(y: Array, x: Array) -> Array:
    """The angle of (x, y), which must not both be 0."""
    return backend_of(y, x).atan2(y, x)


def power(base: Array, exponent: Array) -> Array:
    """`base ** exponent`, both at least 0. At base 0 the slope is 0 unless the exponent is 1."""
    if is_number(base) and is_number(exponent):
        return base**exponent
    if is_number(exponent) and exponent in (1, 2, 3, 4):
        return base ** int(exponent)
    if is_number(base):
        return exp(exponent * log(base))
    # The slope at a subnormal base can overflow, so it counts as 0.
    zero = abs(base) < limits(base).tiny
    at_zero = where(exponent == 1, base, where(exponent == 0, 1.0, 0.0))
    return where(zero, at_zero, exp(exponent * log(where(zero, 1.0, base))))


def weigh(weight: Array, value: Array) -> Array:
    """`weight * value`, where 0 × ∞ is 0. NaN still shows."""
    if is_number(weight) and weight != 0:
        return weight * value
    return weight * where((weight == 0) & isinf(value), 0.0, value)


def scale_logits(logits: Array, scale: Array) -> Array:
    """`logits * scale` for a positive scale, whose slope a logit of −∞ does not turn to NaN."""
    off = logits == -math.inf
    return where(off, -math.inf, where(off, 0.0, logits) * scale)


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """`numerator / denominator`; 0, with slope 0, where the denominator is 0."""
    zero = denominator == 0
    return numerator * where(zero, 0.0, 1 / where(zero, 1.0, denominator))


def sigmoid(x: Array) -> Array:
    return backend_of(x).sigmoid(x)


def log_sigmoid(x: Array) -> Array:
    """Slope ½ at 0."""
    return backend_of(x).log_sigmoid(x)


def softplus(x: Array) -> Array:
    """Slope ½ at 0."""
    return -log_sigmoid(-x)


def logaddexp(a: Array, b: Array) -> Array:
    """Slope ½ to each at a tie."""
    first = a >= b
    larger, smaller = where(first, a, b), where(first, b, a)
    return larger + log1p(exp(smaller - where(isinf(larger) & (larger < 0), 0.0, larger)))


class Logistic(NamedTuple):
    """A logit's probability `p`, its complement `q`, and their logarithms."""

    p: Array
    q: Array
    log_p: Array
    log_q: Array


def logistic(x: Array) -> Logistic:
    """σ(x), σ(−x) and their logarithms from one `exp`, each accurate in both tails."""
    if framework_of(x) == "jax":
        import dualloss.ops.jax_rules as jax_rules

        return jax_rules.logistic(x)
    return plain_logistic(x)


def plain_logistic(x: Array) -> Logistic:
    # Both branches are the same smooth function, so every derivative is right at 0.
    positive = x >= 0
    odds = exp(where(positive, -x, x))
    likelier = 1 / (1 + odds)
    rarer = odds * likelier
    log_likelier = -log1p(odds)
    return Logistic(
        p=where(positive, likelier, rarer),
        q=where(positive, rarer, likelier),
        log_p=log_likelier + where(positive, 0.0, x),
        log_q=log_likelier - where(positive, x, 0.0),
    )
