"""Our layer in each of the ways to run it."""

from functools import partial

import numpy as np

from harness import Library
from layer_job import LayerJob
from race import Contender
from shapes import BITS

ON_MATRIX, ON_BUFFERS, WITH_BACKWARD = range(3)
OURS, BUFFERS, IN_PLACE = "Switchyard", "on buffers", "in place"


def contender(library: Library, job: LayerJob, layer: int, call: int, closes: bool = True) -> Contender:
    def output() -> np.ndarray:
        result = np.empty_like(job.x)
        library.layer_read(layer, call, result)
        return result

    return Contender(
        partial(library.layer_run, layer, call),
        output,
        job.dx if call == WITH_BACKWARD else job.y,
        lambda: library.layer_close(layer) if closes else None,
    )


def forward(library: Library, job: LayerJob, dtype: str) -> dict[str, Contender]:
    packed, in_place = (library.layer_open(job.as_struct(), BITS[dtype], pack) for pack in (1, 0))
    return {
        OURS: contender(library, job, packed, ON_MATRIX),
        BUFFERS: contender(library, job, packed, ON_BUFFERS, closes=False),
        IN_PLACE: contender(library, job, in_place, ON_MATRIX),
    }


def with_backward(library: Library, job: LayerJob, dtype: str) -> dict[str, Contender]:
    return {OURS: contender(library, job, library.layer_open(job.as_struct(), BITS[dtype], 0), WITH_BACKWARD)}
