"""Lazy logits: what a classifier's formula is written over."""

from typing import Any

from dualloss import ops
from dualloss.backends.dispatch import backend_of
from dualloss.ops import Array
from dualloss.spec.fields import is_vector
from dualloss.spec.logits.sources import Blend, EveryClass, Source


class Logits:
    """Stands for the [..., n_classes] matrix, which is built only if `matrix` is read.

    Softmax losses need two numbers an example: the target's logit, and the log-sum-exp of the
    others. Multiplying or dividing by, and adding, a number or one number an example is free.

    When the targets are distributions, each class is the target in turn along a new leading axis,
    and the family takes the expectation. A formula broadcasts over that axis without knowing.
    """

    __array_ufunc__ = None

    def __init__(
        self,
        source: Source,
        distribution: Any = None,
        scale: Array = 1.0,
        offset: Array = 0.0,
        target: Array | None = None,
    ) -> None:
        self._source, self._distribution = source, distribution
        self._scale, self._offset, self._target = scale, offset, target
        self._log_odds: Array | None = None
        self._surprise: Array | None = None

    @property
    def n_classes(self) -> int:
        return self._source.n_columns()

    @property
    def labels(self) -> Array:
        """Each example's class."""
        return self._source.labels

    @property
    def distribution(self) -> Array:
        """The targets as [..., n_classes], one-hot if they were labels."""
        return self._distribution()

    @property
    def embeddings(self) -> Array:
        """The head's input, [..., embedding_dim]."""
        return self._source.embeddings

    @property
    def target(self) -> Array:
        """The logit of each example's class."""
        return self._moved(self._source.target()) if self._target is None else self._target

    @property
    def target_sine(self) -> Array:
        """sin θ where a cosine head's target logit is cos θ; accurate near 0 and π."""
        return self._source.target_sine()

    @property
    def target_weight(self) -> Array:
        """The head's weight for each example's class, [..., embedding_dim]."""
        return self._source.target_weight()

    def of_target_class(self, values: Any) -> Array:
        """Each example's entry in a tuple with one for each class. A number stays as it is."""
        if not is_vector(values):
            return values
        return ops.take(ops.constant(values, self.target), self.labels)

    def column(self, index: int) -> Array:
        """The logit of one class, before any `with_target`."""
        return self._moved(self._source.column(index))

    @property
    def matrix(self) -> Array:
        """All the logits, [..., n_classes]."""
        axis = self._source.axis
        matrix = ops.moveaxis(self._source.scaled_matrix(self._scale), axis, -1)
        if not ops.is_zero(self._offset):
            matrix = matrix + (
                self._offset if ops.is_number(self._offset) else self._offset[..., None]
            )
        if self._target is None:
            return matrix
        return ops.where(ops.one_hot(self.labels, self.n_classes), self._target[..., None], matrix)

    def with_target(self, target: Array) -> "Logits":
        """These logits with the target's replaced."""
        return Logits(self._source, self._distribution, self._scale, self._offset, target)

    def __mul__(self, factor: Array) -> "Logits":
        target = None if self._target is None else self._target * factor
        offset = 0.0 if ops.is_zero(self._offset) else self._offset * factor
        return Logits(self._source, self._distribution, self._scale * factor, offset, target)

    def __add__(self, term: Array) -> "Logits":
        target = None if self._target is None else self._target + term
        return Logits(self._source, self._distribution, self._scale, self._offset + term, target)

    __rmul__ = __mul__
    __radd__ = __add__

    def __truediv__(self, divisor: Array) -> "Logits":
        return self.__mul__(1 / divisor)

    def __sub__(self, term: Array) -> "Logits":
        return self.__add__(-term)

    def __neg__(self) -> "Logits":
        return self * -1.0

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """`torch.compile` sends an operator to the tensor, whichever side it is on."""
        if len(args) != 2 or not isinstance(args[1], Logits):
            return NotImplemented
        return backend_of(args[0]).defer_operator(func, *args)

    def log_odds_against(self) -> Array:
        """log((1 − p) / p), where p is the softmax probability of the target."""
        if self._log_odds is None:
            source = self._source
            others = source.others_beside_target if self._target is None else source.others
            shift, rest = others(self._scale)
            self._log_odds = (shift + self._offset - self.target) + rest
        return self._log_odds

    def miss_probability(self) -> Array:
        """1 − p, accurate even where p rounds to 1."""
        surprise = self._quick_surprise()
        return ops.sigmoid(self.log_odds_against()) if surprise is None else -ops.expm1(-surprise)

    def cross_entropy(self) -> Array:
        """−log p."""
        if isinstance(self._source, EveryClass) and self._target is None:
            top = self._indexed()  # one log-sum-exp an example serves every class
            return (top.target - self.target) + top.cross_entropy()
        if isinstance(self._source, Blend):
            return self._above_target() + self._source.surplus * self._scale
        return self._above_target()

    def logsumexp(self) -> Array:
        logits = self._indexed() if self._target is None else self
        return logits.target + logits._above_target()

    def cross_entropy_against(self, coefficients: Array) -> Array:
        """−Σ coefficient × log p over the classes, with one coefficient for all or for each."""
        ones = ops.constant(1.0, self.target)
        coefficients = ops.broadcast_to(coefficients * ones, (self.n_classes,))
        if self._target is not None:
            return -ops.sum(ops.weigh(coefficients, ops.log_softmax(self.matrix)), -1)
        logits = self._indexed()
        lead = logits._source.lead(coefficients) * self._scale
        return logits._above_target() * ops.sum(coefficients) + lead

    def _above_target(self) -> Array:
        """The log-sum-exp less the target's logit."""
        if isinstance(self._source, Blend):
            return self._source.above_target(self._scale)
        surprise = self._quick_surprise()
        return ops.softplus(self.log_odds_against()) if surprise is None else surprise

    def _quick_surprise(self) -> Array | None:
        if self._surprise is None:
            is_moved = self._target is not None and not ops.is_zero(self._offset)
            target = self._target - self._offset if is_moved else self._target
            self._surprise = self._source.quick_surprise(self._scale, target)
        return self._surprise

    def _indexed(self) -> "Logits":
        """These logits with some one class as the target."""
        if not isinstance(self._source, EveryClass):
            return self
        return Logits(self._source.at_top(self._scale), None, self._scale, self._offset)

    def _moved(self, logit: Array) -> Array:
        if not (ops.is_number(self._scale) and self._scale == 1):
            logit = logit * self._scale
        return logit if ops.is_zero(self._offset) else logit + self._offset
