"""A peer: the experts as oneDNN matmuls with prepacked weights and a fused ReLU, through its C interface."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from harness import Library
from layer_job import D_FF, Contender, LayerJob

CPU, IN_ORDER, FLOAT32, ANY_FORMAT, ROW_MAJOR, COLUMN_MAJOR, RELU, QUERY_WEIGHTS = 1, 1, 3, 1, 3, 14, 0x20, 131
SOURCE, DESTINATION, WEIGHTS, ALLOCATE = 1, 17, 33, -1


class OneDnn:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.memories: dict[int, Any] = {}  # with their arrays, of which oneDNN holds only the addresses
        self.engine = self.make("engine", CPU, 0)

    def make(self, kind: str, *arguments: Any, verb: str = "create") -> int:
        handle = ctypes.c_void_p()
        status = getattr(self.library, f"dnnl_{kind}_{verb}")(ctypes.byref(handle), *arguments, returns=ctypes.c_int)
        assert status == 0 and handle.value, f"dnnl_{kind}_{verb} returned {status}"
        return handle.value

    def describe(self, rows: int, cols: int, layout: int) -> int:
        return self.make("memory_desc", 2, np.array([rows, cols]), FLOAT32, layout, verb="create_with_tag")

    def memory(self, description: int, data: Any) -> int:
        memory = self.make("memory", description, self.engine, data)
        self.memories[memory] = data
        return memory

    def bound(self, plan: int, arguments: dict[int, int]) -> Callable[[], object]:
        primitive, stream = self.make("primitive", plan), self.make("stream", self.engine, IN_ORDER)
        pairs = np.array(list(arguments.items()))
        return lambda: self.library.dnnl_primitive_execute(primitive, stream, len(pairs), pairs)

    def matmul(self, x: np.ndarray, weight: np.ndarray, y: np.ndarray, relu: bool) -> Callable[[], object]:
        attributes, steps = self.make("primitive_attr"), self.make("post_ops")
        if relu:
            self.library.dnnl_post_ops_append_eltwise(steps, RELU, ctypes.c_float(0), ctypes.c_float(0))
            self.library.dnnl_primitive_attr_set_post_ops(attributes, steps)
        source, result = self.describe(len(x), x.shape[1], ROW_MAJOR), self.describe(len(y), y.shape[1], ROW_MAJOR)
        wanted, given = (self.describe(x.shape[1], y.shape[1], layout) for layout in (ANY_FORMAT, COLUMN_MAJOR))
        plan = self.make("matmul_primitive_desc", self.engine, source, wanted, None, result, attributes)
        chosen = self.library.dnnl_primitive_desc_query_md(plan, QUERY_WEIGHTS, 0)
        packed = self.memory(chosen, ALLOCATE)
        reorder = self.make("reorder_primitive_desc", given, self.engine, chosen, self.engine, None)
        self.bound(reorder, {SOURCE: self.memory(given, weight), DESTINATION: packed})()
        return self.bound(plan, {SOURCE: self.memory(source, x), WEIGHTS: packed, DESTINATION: self.memory(result, y)})


def onednn(library: Library, job: LayerJob, thread_per_expert: bool) -> Contender:
    """Either each product is shared among the threads, or each thread has its own experts."""
    api = OneDnn(library)
    hidden, y = np.empty((job.tokens, D_FF), np.float32), np.empty_like(job.sorted_x)
    lanes = job.threads if thread_per_expert else 1
    workers = [
        ThreadPoolExecutor(1, initializer=library.omp_set_num_threads, initargs=(job.threads // lanes,))
        for _ in range(lanes)
    ]
    by_load = [int(e) for e in np.argsort(job.load) if job.load[e] > 0]

    def prepare(lane: int) -> list[Callable[[], object]]:
        products = []
        for e in by_load[lane::lanes]:
            rows = slice(job.offsets[e], job.offsets[e + 1])
            products += [
                api.matmul(job.sorted_x[rows], job.wi[e], hidden[rows], True),
                api.matmul(hidden[rows], job.wo[e], y[rows], False),
            ]
        return products

    plans = [worker.submit(prepare, lane).result() for lane, worker in enumerate(workers)]

    def run_lane(lane: int) -> None:
        for product in plans[lane]:
            product()

    def run() -> None:
        for started in [worker.submit(run_lane, lane) for lane, worker in enumerate(workers)]:
            started.result()

    def close() -> None:
        for memory in api.memories:
            library.dnnl_memory_destroy(memory)
        for worker in workers:
            worker.shutdown()

    return Contender(run, lambda: job.combined(y), close=close)
