"""A peer: the experts in ggml, in F32, BF16 or Q8_0."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial

import numpy as np
import torch

from harness import Library
from layer_job import LayerJob, aligned, as_bfloat16
from race import Contender, Settings, Unsupported

FLOAT32, Q8_0, INT32, BFLOAT16, Q8_0_BLOCK = 0, 8, 26, 30, 32
TYPES = {"float32": FLOAT32, "bfloat16": BFLOAT16, "int8": Q8_0}

Stored = Callable[[], list[np.ndarray]]


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", ctypes.c_size_t), ("mem_buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


def matrices(job: LayerJob) -> list[np.ndarray]:
    return [values for values in (job.wi, job.wi_linear, job.wo) if values is not None]


def converted(library: Library, values: np.ndarray, kind: int) -> np.ndarray:
    if kind == FLOAT32:
        return values
    if kind == BFLOAT16:
        return as_bfloat16(values).view(torch.int16).numpy()
    width = values.shape[-1]
    blocks = aligned((*values.shape[:-1], library.ggml_row_size(kind, width)), np.uint8)
    library.ggml_quantize_chunk(kind, values, blocks, 0, values.size // width, width, None)
    return blocks


def repacking_buffer_types(library: Library) -> list[int]:
    registry = library.ggml_backend_cpu_reg()
    address = library.ggml_backend_reg_get_proc_address(registry, b"ggml_backend_dev_get_extra_bufts")
    listing = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p)(address)
    found, types = listing(library.ggml_backend_reg_dev_get(registry, 0)), list[int]()
    while found[len(types)]:
        types.append(found[len(types)])
    return types


class Graph:
    """The experts' graph, on weights that have no memory yet."""

    def __init__(self, library: Library, job: LayerJob, kind: int, cleanup: ExitStack) -> None:
        self.library, self.job, self.cleanup = library, job, cleanup
        self.arena = aligned(
            (4 * len(job.order) * (3 * job.shape.d_ff + 2 * job.shape.d_model) + (16 << 20),), np.uint8
        )
        self.context = library.ggml_init(InitParams(self.arena.nbytes, self.arena.ctypes.data, False))
        self.weight_context = library.ggml_init(InitParams(1 << 20, None, True))
        self.backend = library.ggml_backend_cpu_init()
        library.ggml_backend_cpu_set_n_threads(self.backend, job.threads)
        cleanup.callback(library.ggml_free, self.context)
        cleanup.callback(library.ggml_free, self.weight_context)
        cleanup.callback(library.ggml_backend_free, self.backend)
        self.weights = [self.declare(self.weight_context, kind, values) for values in matrices(job)]
        self.graph = library.ggml_new_graph(self.context)
        self.results: list[int] = []

    def declare(self, context: int, kind: int, like: np.ndarray) -> int:
        return self.library.ggml_new_tensor(context, kind, like.ndim, np.array(like.shape[::-1]))

    def input(self, kind: int, values: np.ndarray) -> int:
        made = self.declare(self.context, kind, values)
        ctypes.memmove(self.library.ggml_get_data(made), values.ctypes.data, values.nbytes)
        return made

    def add(self, product: Callable[[int, int], int], x: int) -> None:
        """`product` takes the number of a weight, and its input."""
        if self.job.shape.gated:
            hidden = self.library.ggml_geglu_split(self.context, product(0, x), product(1, x))
        else:
            hidden = self.library.ggml_relu_inplace(self.context, product(0, x))
        self.results.append(product(-1, hidden))
        self.library.ggml_build_forward_expand(self.graph, self.results[-1])

    def add_all_experts(self) -> None:
        ids = self.input(INT32, self.job.choices.astype(np.int32))
        self.add(
            lambda number, x: self.library.ggml_mul_mat_id(self.context, self.weights[number], x, ids),
            self.input(FLOAT32, self.job.x[:, None, :]),
        )

    def add_each_expert(self, stored: list[np.ndarray]) -> None:
        def product(e: int, number: int, x: int) -> int:
            _, rows, width = matrices(self.job)[number].shape
            expert_bytes, row_bytes, _ = stored[number].strides
            weight = self.library.ggml_view_2d(
                self.context, self.weights[number], width, rows, row_bytes, e * expert_bytes
            )
            return self.library.ggml_mul_mat(self.context, weight, x)

        for e, rows in self.job.reached():
            self.add(partial(product, e), self.input(FLOAT32, self.job.sorted_x[rows]))

    def borrow(self, stored: list[np.ndarray]) -> None:
        for weight, values in zip(self.weights, stored, strict=True):
            buffer = self.library.ggml_backend_cpu_buffer_from_ptr(values, values.nbytes)
            self.cleanup.callback(self.library.ggml_backend_buffer_free, buffer)
            self.library.ggml_backend_tensor_alloc(buffer, weight, values)

    def repack(self, stored: Stored, buffer_type: int) -> None:
        buffer = self.library.ggml_backend_alloc_ctx_tensors_from_buft(self.weight_context, buffer_type)
        self.cleanup.callback(self.library.ggml_backend_buffer_free, buffer)
        if not self.library.ggml_backend_supports_op(self.backend, self.results[0], returns=ctypes.c_bool):
            raise Unsupported
        for weight, values in zip(self.weights, stored(), strict=True):
            self.library.ggml_backend_tensor_set(weight, values, 0, values.nbytes)

    def rows(self) -> np.ndarray:
        def of(result: int) -> np.ndarray:
            start = self.library.ggml_get_data(result) - self.arena.ctypes.data
            return self.arena[start : start + self.library.ggml_nbytes(result)].view(np.float32)

        return np.concatenate([of(result) for result in self.results]).reshape(self.job.sorted_x.shape)


def contender(
    library: Library, job: LayerJob, kind: int, stored: Stored, by_id: bool, buffer_type: int | None = None
) -> Contender:
    with ExitStack() as cleanup:
        graph = Graph(library, job, kind, cleanup)
        if buffer_type is None:
            graph.borrow(stored())
        if by_id:
            graph.add_all_experts()
        else:
            graph.add_each_expert(stored())
        if buffer_type is not None:
            graph.repack(stored, buffer_type)
        cleanup.callback(stored)  # keeps the borrowed weights alive
        return Contender(
            partial(library.ggml_backend_graph_compute, graph.backend, graph.graph),
            lambda: job.combined(graph.rows()[job.order] if by_id else graph.rows()),
            job.y,
            cleanup.pop_all().close,
        )


def settings(library: Library, job: LayerJob, dtype: str) -> Settings:
    kind = TYPES[dtype]
    if dtype == "int8" and (job.shape.d_model % Q8_0_BLOCK or job.shape.d_ff % Q8_0_BLOCK):
        return {}
    stored = cache(lambda: [converted(library, values, kind) for values in matrices(job)])
    make = partial(contender, library, job, kind, stored)
    found = {"mul_mat for each expert": partial(make, False), "mul_mat_id": partial(make, True)}
    for buffer_type in repacking_buffer_types(library):
        name = library.ggml_backend_buft_name(buffer_type, returns=ctypes.c_char_p).decode()
        found[f"mul_mat_id, {name}"] = partial(make, True, buffer_type)
    return found
