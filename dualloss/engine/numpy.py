"""numpy: the plain formula, as the reference for the others."""

from typing import Any

import numpy as np

from dualloss.engine.job import Context, Job


def run(job: Job, leaves: list[Any]) -> Any:
    if job.over is not None or job.classes_over is not None:
        name = type(job.spec).__name__
        raise TypeError(f"{name}: numpy arrays live on one device, and take no over=")
    arrays = [job.as_numpy(leaves, index) for index in range(len(leaves))]
    with np.errstate(all="ignore"):  # formulas pass through infinities on purpose
        return job.evaluate(arrays, Context(raises=True))
