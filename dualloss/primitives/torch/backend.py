"""torch's forms of the primitives."""

from dualloss.primitives.shared.backend import most_dense_logits
from dualloss.primitives.torch.ctc import log_alignments
from dualloss.primitives.torch.eager import quick_surprise
from dualloss.primitives.torch.product import gather, logsumexp
