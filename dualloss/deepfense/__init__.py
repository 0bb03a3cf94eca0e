"""DeepFense's losses, as drop-in classes, and its checkpoints."""

from dualloss.extras import needs

with needs("torch", "torch"):
    from dualloss.deepfense.checkpoints import import_checkpoint
    from dualloss.deepfense.drop_in import (
        AMSoftmax,
        ASoftmax,
        CrossEntropy,
        DropIn,
        OCSoftmax,
        register,
    )

__all__ = [
    "AMSoftmax",
    "ASoftmax",
    "CrossEntropy",
    "DropIn",
    "OCSoftmax",
    "import_checkpoint",
    "register",
]
