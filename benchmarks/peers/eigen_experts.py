"""A peer: the experts as Eigen products, in float32."""

from functools import partial

from harness import Library
from layer_job import LayerJob, aligned
from race import Contender, Settings


def settings(library: Library, job: LayerJob, dtype: str) -> Settings:
    def contender() -> Contender:
        y = aligned(job.sorted_x.shape)
        return Contender(partial(library.eigen_run, job.as_struct(), y), lambda: job.combined(y), job.y)

    return {"a task for each expert": contender} if dtype == "float32" else {}
