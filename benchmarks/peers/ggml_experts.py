"""A peer: the experts as ggml's mul_mat_id, in float32 or Q8_0."""

import ctypes

import numpy as np

from harness import Library
from layer_job import D_FF, D_MODEL, Contender, LayerJob

FLOAT32, Q8_0, INT32 = 0, 8, 26


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", ctypes.c_size_t), ("mem_buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


def ggml(library: Library, job: LayerJob, quantized: bool) -> Contender:
    weight_bytes = 2 * job.wi.size * 34 // 32 if quantized else 2 * job.wi.nbytes
    arena = np.empty(weight_bytes + 16 * job.tokens * D_FF + (64 << 20), np.uint8)
    context = library.ggml_init(InitParams(arena.nbytes, arena.ctypes.data, False))

    def tensor(kind: int, values: np.ndarray) -> int:
        made: int = library.ggml_new_tensor(context, kind, values.ndim, np.array(values.shape[::-1]))
        if kind == Q8_0:
            library.ggml_quantize_chunk(
                kind, values, library.ggml_get_data(made), 0, values.size // values.shape[-1], values.shape[-1], None
            )
        else:
            ctypes.memmove(library.ggml_get_data(made), values.ctypes.data, values.nbytes)
        return made

    wi, wo = (tensor(Q8_0 if quantized else FLOAT32, weight) for weight in (job.wi, job.wo))
    ids = tensor(INT32, job.choice[job.order].astype(np.int32)[:, None].copy())
    hidden = library.ggml_mul_mat_id(context, wi, tensor(FLOAT32, job.sorted_x[:, None, :].copy()), ids)
    result = library.ggml_mul_mat_id(context, wo, library.ggml_relu_inplace(context, hidden), ids)
    graph = library.ggml_new_graph(context)
    library.ggml_build_forward_expand(graph, result)
    backend = library.ggml_backend_cpu_init()
    library.ggml_backend_cpu_set_n_threads(backend, job.threads)

    def output() -> np.ndarray:
        start = library.ggml_get_data(result) - arena.ctypes.data
        return job.combined(arena[start : start + job.x.nbytes].view(np.float32).reshape(job.tokens, D_MODEL))

    return Contender(
        lambda: library.ggml_backend_graph_compute(backend, graph),
        output,
        3e-2 if quantized else 1e-4,
        lambda: library.ggml_free(context),
    )
