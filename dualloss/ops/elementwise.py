"""Elementwise ops. At a kink the slope is the mean of the two sides; where one is infinite, 0."""

import math
from typing import NamedTuple

from dualloss.backends.dispatch import elementwise_of
from dualloss.frameworks import Array, is_number
from dualloss.ops.arrays import limits

_TINY, _HUGE = 1e-30, 1e30


def is_known_within(x: Array, low: float, high: float = math.inf) -> bool:
    """Whether a look shows `x` in these bounds, so that a guard can be skipped.

    Only eager torch on a CPU looks. It is False elsewhere, and for NaN.
    """
    return elementwise_of(x).is_known_within(x, low, high)


def exp(x: Array) -> Array:
    """eˣ. No kink."""
    return elementwise_of(x).exp(x)


def expm1(x: Array) -> Array:
    """eˣ − 1, accurate near 0. No kink."""
    return elementwise_of(x).expm1(x)


def log(x: Array) -> Array:
    """The natural logarithm. At 0 it is −∞, and its slope ∞."""
    return elementwise_of(x).log(x)


def log1p(x: Array) -> Array:
    """log(1 + x), accurate near 0. At −1 it is −∞, and its slope ∞."""
    return elementwise_of(x).log1p(x)


def sin(x: Array) -> Array:
    """Of radians. No kink."""
    return elementwise_of(x).sin(x)


def cos(x: Array) -> Array:
    """Of radians. No kink."""
    return elementwise_of(x).cos(x)


def tanh(x: Array) -> Array:
    """The hyperbolic tangent. No kink."""
    return elementwise_of(x).tanh(x)


def floor(x: Array) -> Array:
    """Rounded down. Slope 0 everywhere."""
    return elementwise_of(x).floor(stop_gradient(x))


def isinf(x: Array) -> Array:
    """True at ∞ and −∞. No slope."""
    return abs(stop_gradient(x)) == math.inf  # Inductor does not vectorise torch.isinf


def stop_gradient(x: Array) -> Array:
    """`x`, with slope 0."""
    return elementwise_of(x).stop_gradient(x)


def where(condition: Array, chosen: Array, otherwise: Array) -> Array:
    """The slope is the chosen side's. Keep the other's finite too, or the gradient gets 0 × ∞."""
    return elementwise_of(condition, chosen, otherwise).where(condition, chosen, otherwise)


def abs(x: Array) -> Array:
    """|x|. Slope 0 at 0."""
    return elementwise_of(x).abs(x)


def maximum(a: Array, b: Array) -> Array:
    """The larger. Slope ½ to each at a tie."""
    return elementwise_of(a, b).maximum(a, b)


def minimum(a: Array, b: Array) -> Array:
    """The smaller. Slope ½ to each at a tie."""
    return elementwise_of(a, b).minimum(a, b)


def relu(x: Array) -> Array:
    """max(x, 0). Slope ½ at 0."""
    return maximum(x, 0.0)


def clip(x: Array, low: Array, high: Array) -> Array:
    """`x` held between the bounds. Slope ½ at either bound."""
    return minimum(maximum(x, low), high)


def clip_value(x: Array, low: Array, high: Array) -> Array:
    """`clip` for the value alone: the slope is 1 everywhere. `x` must be finite."""
    return x + stop_gradient(clip(x, low, high) - x)


def sqrt(x: Array) -> Array:
    """√x. Slope 0 at 0."""
    if is_known_within(x, _TINY):
        return elementwise_of(x).sqrt(x)
    zero = x == 0
    return where(zero, 0.0, elementwise_of(x).sqrt(where(zero, 1.0, x)))


def arccos(x: Array) -> Array:
    """In radians. Slope 0 at ±1, and past them, where rounding can put a cosine."""
    acos = elementwise_of(x).acos
    edge = abs(x) >= 1
    return where(edge, acos(stop_gradient(clip(x, -1.0, 1.0))), acos(where(edge, 0.0, x)))


def arctan2(y: Array, x: Array) -> Array:
    """The angle of (x, y), which must not both be 0."""
    return elementwise_of(y, x).atan2(y, x)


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
    if (is_number(weight) and weight != 0) or is_known_within(value, -_HUGE, _HUGE):
        return weight * value
    return weight * elementwise_of(weight, value).zeroed((weight == 0) & isinf(value), value)


def scale_logits(logits: Array, scale: Array) -> Array:
    """`logits * scale` for a positive scale, whose slope a logit of −∞ does not turn to NaN."""
    off = logits == -math.inf
    return where(off, -math.inf, where(off, 0.0, logits) * scale)


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """`numerator / denominator`; 0, with slope 0, where the denominator is 0."""
    if is_known_within(denominator, _TINY):
        return numerator / denominator
    zero = denominator == 0
    return numerator * where(zero, 0.0, 1 / where(zero, 1.0, denominator))


def sigmoid(x: Array) -> Array:
    """σ(x) = 1 / (1 + e⁻ˣ). No kink."""
    return elementwise_of(x).sigmoid(x)


def log_sigmoid(x: Array) -> Array:
    """log σ(x), accurate in both tails. No kink."""
    return elementwise_of(x).log_sigmoid(lambda x: logistic(x).log_p, x)


def softplus(x: Array) -> Array:
    """log(1 + eˣ), accurate in both tails. No kink."""
    return elementwise_of(x).softplus(lambda x: -log_sigmoid(-x), x)


def logaddexp(a: Array, b: Array) -> Array:
    """log(eᵃ + eᵇ). No kink; either may be −∞."""
    first = a >= b
    larger, smaller = where(first, a, b), where(first, b, a)
    return larger + log1p(exp(smaller - where(isinf(larger) & (larger < 0), 0.0, larger)))


def log_cosh(x: Array) -> Array:
    """log cosh(x): accurate near 0, and finite for any finite `x`. No kink."""
    return elementwise_of(x).with_slopes(_log_cosh, _log_cosh_slopes, x)[0]


def _log_cosh_slopes(x: Array) -> tuple[Array]:
    return (tanh(x),)


def _log_cosh(x: Array) -> tuple[Array]:
    size = where(x < 0, -x, x)
    near = size < 0.8  # where sinh² is under 1, and the other form would cancel
    square = tanh(where(near, x, 0.0)) ** 2
    tail = elementwise_of(x).log1p_of_fraction(where(near, square / (1 - square), exp(-2 * size)))
    return (where(near, tail / 2, size + tail - math.log(2)),)


def binary_cross_entropy(logits: Array, positive: Array, negative: Array) -> Array:
    """−positive · log σ(x) − negative · log σ(−x), in which 0 × ∞ is 0. No kink."""
    backend = elementwise_of(logits)
    return backend.binary_cross_entropy(_binary_cross_entropy, logits, positive, negative)


def _binary_cross_entropy(logits: Array, positive: Array, negative: Array) -> Array:
    odds = logistic(logits)
    return -weigh(positive, odds.log_p) - weigh(negative, odds.log_q)


class Logistic(NamedTuple):
    """A logit's probability `p`, its complement `q`, and their logarithms."""

    p: Array
    q: Array
    log_p: Array
    log_q: Array


def logistic(x: Array) -> Logistic:
    """σ(x), σ(−x) and their logarithms from one `exp`, each accurate in both tails."""
    return Logistic(*elementwise_of(x).with_slopes(_logistic, _logistic_slopes, x))


def _logistic_slopes(x: Array) -> tuple[Array, ...]:
    p, q, _, _ = _logistic(x)
    return p * q, -(p * q), q, -p


def _logistic(x: Array) -> tuple[Array, ...]:
    """The fields of `Logistic`."""
    # Both branches are the same smooth function, so every derivative is right at 0.
    positive = x >= 0
    odds = exp(where(positive, -x, x))
    likelier = 1 / (1 + odds)
    rarer = odds * likelier
    log_likelier = -elementwise_of(x).log1p_of_fraction(odds)
    return (
        where(positive, likelier, rarer),
        where(positive, rarer, likelier),
        log_likelier + where(positive, 0.0, x),
        log_likelier - where(positive, x, 0.0),
    )
