"""A peer: the experts as oneDNN matmuls with prepacked weights and a fused activation, through its C interface."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness import Library
from layer_job import LayerJob, aligned, as_bfloat16
from race import Contender, Settings, Unsupported

CPU, IN_ORDER, ANY_FORMAT, VECTOR, ROW_MAJOR, COLUMN_MAJOR, ALLOCATE = 1, 1, 1, 2, 3, 14, -1
RELU, GELU_TANH, MULTIPLY, QUERY_NAME, QUERY_WEIGHTS = 0x20, 0x2B, 0x1FFF1, 8, 131
SOURCE, DESTINATION, WEIGHTS, SCALES, SECOND_STEP_SOURCE = 1, 17, 33, 4096, 2 * 32768 + 2
DATA_TYPES = {"int16": 2, "float32": 3, "int8": 5, "uint8": 6}  # int16 arrays hold bfloat16

Product = Callable[[], object]


@dataclass
class Operand:
    values: np.ndarray
    scales: np.ndarray | None = None  # for integers: one, or one for each row of a weight


@cache
def largest_weight() -> int:
    """x86 without VNNI adds pairs of products in 16 bits, which saturate unless the weights keep to 7."""
    features = Path("/proc/cpuinfo").read_text()
    return 63 if "sse2" in features and "vnni" not in features else 127


def operand(values: np.ndarray, dtype: str, is_weight: bool = False) -> Operand:
    if dtype == "float32":
        return Operand(values)
    if dtype == "bfloat16":
        return Operand(as_bfloat16(values).view(torch.int16).numpy())
    exact = torch.from_numpy(values)
    scales = exact.abs().amax(dim=1) / largest_weight() if is_weight else exact.abs().max()[None] / 127
    return Operand((exact / scales[:, None]).round_().to(torch.int8).numpy(), scales.numpy())


class OneDnn:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.memories: dict[int, Any] = {}  # with their arrays, of which oneDNN holds only the addresses
        self.engine = self.make("engine", CPU, 0)

    def make(self, kind: str, *arguments: Any, verb: str = "create") -> int:
        handle = ctypes.c_void_p()
        status = getattr(self.library, f"dnnl_{kind}_{verb}")(ctypes.byref(handle), *arguments, returns=ctypes.c_int)
        if kind == "matmul_primitive_desc" and status == 3:  # unimplemented
            raise Unsupported
        assert status == 0 and handle.value, f"dnnl_{kind}_{verb} returned {status}"
        return handle.value

    def describe(self, values: np.ndarray, layout: int = ROW_MAJOR) -> int:
        data_type = DATA_TYPES[values.dtype.name]
        return self.make("memory_desc", values.ndim, np.array(values.shape), data_type, layout, verb="create_with_tag")

    def memory(self, description: int, data: Any) -> int:
        memory = self.make("memory", description, self.engine, data)
        self.memories[memory] = data
        return memory

    def view(self, values: np.ndarray, layout: int = ROW_MAJOR) -> int:
        return self.memory(self.describe(values, layout), values)

    def bound(self, plan: int, arguments: dict[int, int]) -> Product:
        primitive, stream = self.make("primitive", plan), self.make("stream", self.engine, IN_ORDER)
        pairs = np.array(list(arguments.items()))
        return partial(self.library.dnnl_primitive_execute, primitive, stream, len(pairs), pairs)

    def packed(self, weight: np.ndarray, plan: int) -> int:
        chosen = self.library.dnnl_primitive_desc_query_md(plan, QUERY_WEIGHTS, 0)
        given = self.describe(weight.T, COLUMN_MAJOR)
        source = self.make("memory", given, self.engine, weight)
        packed = self.memory(chosen, aligned((self.library.dnnl_memory_desc_get_size(chosen),), np.uint8))
        reorder = self.make("reorder_primitive_desc", given, self.engine, chosen, self.engine, None)
        self.bound(reorder, {SOURCE: source, DESTINATION: packed})()
        self.library.dnnl_memory_destroy(source)
        return packed

    def matmul(
        self, x: Operand, weight: Operand, y: Operand, activation: int = 0, times: np.ndarray | None = None
    ) -> Product:
        attributes, steps = self.make("primitive_attr"), self.make("post_ops")
        arguments = {SOURCE: self.view(x.values), DESTINATION: self.view(y.values)}
        if activation:
            self.library.dnnl_post_ops_append_eltwise(steps, activation, ctypes.c_float(0), ctypes.c_float(0))
        if times is not None:
            self.library.dnnl_post_ops_append_binary(steps, MULTIPLY, self.describe(times))
            arguments[SECOND_STEP_SOURCE] = self.view(times)
        self.library.dnnl_primitive_attr_set_post_ops(attributes, steps)
        for role, scales in ((SOURCE, x.scales), (WEIGHTS, weight.scales), (DESTINATION, y.scales)):
            if scales is not None:
                self.library.dnnl_primitive_attr_set_scales_mask(attributes, role, 2 if role == WEIGHTS else 0)
                arguments[SCALES | role] = self.view(scales, VECTOR)
        source, result = self.describe(x.values), self.describe(y.values)
        wanted = self.describe(weight.values.T, ANY_FORMAT)
        plan = self.make("matmul_primitive_desc", self.engine, source, wanted, None, result, attributes)
        name = ctypes.c_char_p()
        self.library.dnnl_primitive_desc_query(plan, QUERY_NAME, 0, ctypes.byref(name))
        if (name.value or b"").startswith(b"ref"):
            raise Unsupported
        return self.bound(plan, arguments | {WEIGHTS: self.packed(weight.values, plan)})

    def close(self) -> None:
        for memory in self.memories:
            self.library.dnnl_memory_destroy(memory)
        self.memories.clear()


def products(api: OneDnn, job: LayerJob, dtype: str, experts: list[tuple[int, slice]], y: np.ndarray) -> list[Product]:
    """These experts' products, which share their buffers. In int8, the scales of activations are found ahead."""
    integer, size = np.int8 if job.shape.gated else np.uint8, (int(job.load.max()), job.shape.d_ff)
    hidden_rows = aligned(size, {"float32": np.float32, "bfloat16": np.int16, "int8": integer}[dtype])
    linear_rows = aligned(size)
    weight = partial(operand, dtype=dtype, is_weight=True)
    made = []
    for e, rows in experts:
        x = operand(job.sorted_x[rows], dtype)
        hidden = Operand(hidden_rows[: job.load[e]])
        if dtype == "int8":
            exact = job.hidden(e, torch.from_numpy(job.sorted_x[rows]), job.activation)
            hidden.scales = (exact.abs().max()[None] / np.iinfo(integer).max).numpy()
        if job.wi_linear is None:
            made.append(api.matmul(x, weight(job.wi[e]), hidden, RELU))
        else:
            linear = linear_rows[: job.load[e]]
            made.append(api.matmul(x, weight(job.wi_linear[e]), Operand(linear)))
            made.append(api.matmul(x, weight(job.wi[e]), hidden, GELU_TANH, linear))
        made.append(api.matmul(hidden, weight(job.wo[e]), Operand(y[rows])))
    return made


def contender(library: Library, job: LayerJob, dtype: str, lanes: int) -> Contender:
    """Each lane has its own experts, and its share of the threads. The caller's thread is the first lane."""
    api, y = OneDnn(library), aligned(job.sorted_x.shape)
    workers = [ThreadPoolExecutor(1) for _ in range(lanes - 1)]
    shares: list[list[tuple[int, slice]]] = [[] for _ in range(lanes)]
    for expert in sorted(job.reached(), key=lambda expert: -job.load[expert[0]]):
        min(shares, key=lambda share: sum(job.load[e] for e, _ in share)).append(expert)
    plans: list[list[Product]] = [[] for _ in range(lanes)]

    def in_all_lanes(task: Callable[[int], None]) -> None:
        def in_lane(lane: int) -> None:
            library.omp_set_num_threads(job.threads // lanes)
            try:
                task(lane)
            finally:
                library.omp_set_num_threads(job.threads)

        started = [worker.submit(in_lane, lane) for lane, worker in enumerate(workers, 1)]
        in_lane(0)
        for one in started:
            one.result()

    def prepare(lane: int) -> None:
        torch.get_num_threads()  # PyTorch sets a new thread's OpenMP count at its first call
        library.omp_set_num_threads(job.threads // lanes)
        plans[lane] = products(api, job, dtype, shares[lane], y)

    def run(lane: int) -> None:
        for product in plans[lane]:
            product()

    def close() -> None:
        for worker in workers:
            worker.shutdown()
        api.close()

    try:
        in_all_lanes(prepare)
    except Unsupported:
        close()
        raise
    return Contender(partial(in_all_lanes, run), lambda: job.combined(y), job.y, close)


def settings(library: Library, job: LayerJob, dtype: str) -> Settings:
    return {
        "experts shared out": partial(contender, library, job, dtype, job.threads),
        "products shared out": partial(contender, library, job, dtype, 1),
    }
