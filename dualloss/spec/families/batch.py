"""What the families share whose examples depend on each other."""

from dualloss.frameworks import Array
from dualloss.spec.base import Spec
from dualloss.spec.call import Call, keep


class InBatch(Spec):
    """An anchor's loss depends on the rest of the batch, so micro-batches do not add up."""

    def is_mean(self) -> bool:
        return False

    def works_in_blocks(self) -> bool:
        return True

    def read_embeddings(self, call: Call, index: int, counted: Array | None) -> Array:
        x = call.floating(call.inputs[index])
        return keep(None if counted is None else counted[:, None], x, 1.0)

    def check_embeddings(self, call: Call) -> int:
        shape = tuple(call.inputs[0].shape)
        if len(shape) != 2 or shape[1] == 0:
            raise call.error(call.names[0], "have the shape [batch, dimension]", shape)
        return shape[0]  # type: ignore[no-any-return]
