"""The family of losses between a sequence of frames and a shorter sequence of labels."""

from typing import TYPE_CHECKING, Any, ClassVar

from dualloss import ops
from dualloss.ops import Array
from dualloss.spec.base import Spec
from dualloss.spec.call import Call, both, keep
from dualloss.spec.fields import Index

if TYPE_CHECKING:
    import numpy as np


class Transcription(Spec):
    """`formula` takes logits [time, batch, classes], labels [batch, longest] and both lengths.

    All padding has been replaced. It returns one value for each sequence, which "mean" divides by
    the sequence's number of labels, as torch does.
    """

    blank: Index = 0
    batch_first: bool = False

    input_names: ClassVar[tuple[str, ...]] = (
        "logits",
        "targets",
        "input_lengths",
        "target_lengths",
    )
    target_index: ClassVar[int] = 1
    example_priority: ClassVar[int] = 5

    def evaluate(self, call: Call) -> Array:
        logits = call.floating(call.inputs[0])
        if logits.ndim != 3:
            raise call.error("logits", "have a time, a batch and a class axis", tuple(logits.shape))
        logits = ops.moveaxis(logits, 0, 1) if self.batch_first else logits
        time, batch, n_classes = logits.shape
        if self.blank >= n_classes:
            raise self.field_error("blank", f"be one of the {n_classes} classes")
        counted, labels = call.counted((batch,)), call.inputs[1]
        if labels.ndim not in (1, 2) or (labels.ndim == 2 and labels.shape[0] != batch):
            expected = "be [batch, longest] or all joined in one vector (is batch_first right?)"
            raise call.error("targets", expected, f"{tuple(labels.shape)} for a batch of {batch}")
        call.require_room_for(n_classes - 1, labels, "targets")
        call.require_room_for(time, call.inputs[2], "input_lengths")
        call.require_room_for(
            time if labels.ndim == 1 else labels.shape[1], call.inputs[3], "target_lengths"
        )
        frames = self._lengths(call, 2, batch, time, counted)
        lengths = self._lengths(call, 3, batch, labels.shape[-1], counted)
        if labels.ndim == 1:
            labels = self._rows_of(call, labels, time)
            lengths = ops.where(lengths > labels.shape[1], labels.shape[1], lengths)
        inside = ops.arange(labels.shape[1], labels) < lengths[:, None]
        labels = keep(
            inside, call.floating(labels) if ops.is_floating(labels) else ops.to_index(labels)
        )
        valid = (labels >= 0) & (labels < n_classes) & (labels != self.blank) & (labels % 1 == 0)
        call.require(valid | ~inside, labels, "targets", "be class indices other than blank")
        labels = ops.to_index(ops.where(both(valid, inside), labels, self.blank))
        running = ops.arange(time, frames)[:, None] < frames
        values = self.formula(keep(running[..., None], logits), labels, frames, lengths)
        if self.reduction == "mean":
            values = values / call.floating(ops.where(lengths == 0, 1, lengths))
        return call.reduce(self.reduction, values, counted)

    def leads_with_examples(self, ndim: int) -> bool:
        return self.batch_first

    def denominator(self, call: Call, one_hot: bool | None) -> Array:
        """Count padded targets or, for joined ones, their lengths."""
        shape = tuple(call.inputs[0].shape[:1])
        return call.count(shape, call.counted(shape))

    def examples(self, rng: "np.random.Generator") -> tuple[Any, ...]:
        import numpy as np

        labels = rng.choice([each for each in range(self.blank + 4) if each != self.blank], (5, 3))
        logits = rng.normal(0, 2, (5, 6, self.blank + 4))
        lengths = np.array([6, 5, 6, 3, 2]), np.array([3, 3, 1, 2, 0])
        return logits if self.batch_first else logits.swapaxes(0, 1), labels, *lengths

    def _lengths(
        self, call: Call, index: int, batch: int, most: int, counted: Array | None
    ) -> Array:
        name, given = call.names[index], call.inputs[index]
        if tuple(given.shape) != (batch,):
            raise call.error(name, f"have the shape {(batch,)}", tuple(given.shape))
        lengths = keep(counted, given if ops.is_floating(given) else ops.to_index(given))
        valid = (lengths >= 0) & (lengths <= most) & (lengths % 1 == 0)
        call.require(valid, lengths, name, "be whole numbers from 0 to the padded length")
        return ops.to_index(ops.where(valid, lengths, 0))

    def _rows_of(self, call: Call, joined: Array, time: int) -> Array:
        """Joined labels as rows. One label more than there are frames is as impossible as any."""
        lengths = ops.to_index(call.inputs[3])
        total = ops.sum(lengths)
        call.require(
            total == joined.shape[0], total, "target_lengths", "sum to the targets' length"
        )
        places = (ops.cumsum(lengths) - lengths)[:, None] + ops.arange(time + 1, lengths)
        inside = (places >= 0) & (places < joined.shape[0])
        return ops.take(ops.pad(joined, 0, 0, 1), ops.where(inside, places, joined.shape[0]))
