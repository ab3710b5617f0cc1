"""One layer in one type, against its peers and the machine's limit."""

import ctypes
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import switchyard_layer
from harness import Library
from layer_job import LayerJob
from race import FEWEST_ROUNDS, Entry, Length, Settings, race
from shapes import BITS, SHAPES

Peers = Mapping[str, Callable[..., Settings]]

# Relative errors beyond which an output is wrong, for us and for a peer. ggml's GELU is a table of float16, and
# oneDNN has one int8 scale for a whole matrix of activations.
TOLERANCES = {"float32": (1e-5, 2e-3), "bfloat16": (0.02, 0.02), "int8": (0.04, 0.1)}
# A ReLU that rounding flips changes a gradient outright.
BACKWARD_TOLERANCES = {"float32": (5e-3, 5e-3), "bfloat16": (0.1, 0.1)}


@dataclass
class Result:
    shape: str
    dtype: str
    operations: float  # a second, at the peak
    bandwidth: float
    limit: float  # in seconds
    forward: dict[str, Entry]
    with_backward: dict[str, Entry]


def load_peers(build: Path, prefix: Path) -> Peers:
    """Imported here, so that we can run alone without them."""
    import eigen_experts
    import ggml_experts
    import onednn_experts
    import onnx_layer
    import transformers_layer

    return {
        "transformers": transformers_layer.settings,
        "Eigen": partial(eigen_experts.settings, Library(build / "bin/libeigen_contender.so")),
        "oneDNN": partial(onednn_experts.settings, Library(prefix / "onednn/lib/libdnnl.so")),
        "ggml": partial(ggml_experts.settings, Library(prefix / "ggml/bin/libggml-cpu.so")),
        "ONNX Runtime": onnx_layer.settings,
    }


def measure(
    own: Library, peers: Peers, shape: str, job: LayerJob, dtype: str, length: Length, backward: bool
) -> Result:
    rates, bandwidths = [], []

    def probe(round_number: int) -> None:
        rates.append(own.peak_operations(job.threads, BITS[dtype], returns=ctypes.c_double))
        if round_number in (0, FEWEST_ROUNDS - 1):  # since it takes longer than most contenders
            bandwidths.append(own.peak_bandwidth(job.threads, returns=ctypes.c_double))

    rivals = ((name, settings(job, dtype)) for name, settings in peers.items())
    forward = race(switchyard_layer.forward(own, job, dtype), rivals, TOLERANCES[dtype], length, probe)
    with_backward = {}
    if backward and dtype in BACKWARD_TOLERANCES:
        rivals = ((name, peers[name](job, dtype, backward=True)) for name in peers.keys() & {"transformers"})
        ours = switchyard_layer.with_backward(own, job, dtype)
        with_backward = race(ours, rivals, BACKWARD_TOLERANCES[dtype], length)
    rate, bandwidth = statistics.median(rates), statistics.median(bandwidths)
    weight_bytes = int(np.count_nonzero(job.load)) * job.shape.expert_weights * BITS[dtype] / 8
    limit = max(job.shape.operations / rate, weight_bytes / bandwidth)
    return Result(shape, dtype, rate, bandwidth, limit, forward, with_backward)


def measure_all(
    own: Library,
    peers: Peers,
    shapes: Sequence[str],
    dtypes: Sequence[str],
    threads: int,
    length: Length,
    backward: bool,
) -> Iterator[Result]:
    for shape in shapes:
        job = LayerJob(SHAPES[shape], threads)
        for dtype in dtypes:
            yield measure(own, peers, shape, job, dtype, length, backward)
