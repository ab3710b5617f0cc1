"""One Switch layer of 768 by 3072, against its peers and the machine's limit."""

import ctypes
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from transformers import SwitchTransformersConfig
from transformers.models.switch_transformers.modeling_switch_transformers import SwitchTransformersSparseMLP

from ggml_experts import ggml
from harness import Library, interleaved, table
from layer_job import D_FF, D_MODEL, Contender, LayerJob
from onednn_experts import onednn

SHAPES = {"few": (8, 2048), "some": (32, 2048), "many": (128, 2048), "thin": (64, 512), "decode": (64, 16)}
PEERS = ("transformers", "Eigen", "oneDNN", "ggml")


@dataclass
class Result:
    shape: str
    flops: float
    bandwidth: float
    seconds: dict[str, float] = field(default_factory=dict)


def ours(library: Library, job: LayerJob, bits: int, backward: bool = False) -> Contender:
    layer = library.layer_open(job.as_struct(), bits)

    def output() -> np.ndarray:
        y, dx = np.empty_like(job.x), np.empty_like(job.x)
        library.layer_read(layer, y, dx)
        return dx if backward else y

    return Contender(
        lambda: library.layer_run(layer, int(backward)),
        output,
        1e-4 if bits == 32 else 3e-2,
        lambda: library.layer_close(layer),
    )


def eigen(library: Library, job: LayerJob) -> Contender:
    y = np.empty_like(job.x)
    return Contender(lambda: library.eigen_run(job.as_struct(), y), lambda: job.combined(y))


def transformers(job: LayerJob, backward: bool = False) -> Contender:
    config = SwitchTransformersConfig(
        d_model=D_MODEL, d_ff=D_FF, num_experts=job.experts, expert_capacity=job.tokens, router_jitter_noise=0.0
    )
    with torch.device("meta"):
        layer = SwitchTransformersSparseMLP(config).eval()
    weights = {
        f"experts.expert_{e}.{name}.weight": values[e]
        for name, values in (("wi", job.wi), ("wo", job.wo))
        for e in range(job.experts)
    }
    weights["router.classifier.weight"] = job.router
    layer.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()}, assign=True)
    latest: dict[str, np.ndarray] = {}

    def run() -> None:
        x = torch.from_numpy(job.x)[None].requires_grad_(backward)
        layer.zero_grad()
        with torch.inference_mode(not backward):
            y = layer(x)
            y = y[0] if isinstance(y, tuple) else y
            if backward:
                y.backward(x.detach())
        latest["result"] = (y if x.grad is None else x.grad)[0].numpy()

    return Contender(run, lambda: latest["result"])


def race(contenders: dict[str, Contender], rounds: int, probe: Callable[[], None] = lambda: None) -> dict[str, float]:
    """`probe` runs once in each round. Fails unless every contender's output agrees with that of transformers."""
    seconds = interleaved({"probe": probe} | {name: contender.run for name, contender in contenders.items()}, rounds)
    del seconds["probe"]
    expected = contenders["transformers"].output()
    for name, contender in contenders.items():
        # By rows, since a ReLU that rounding flips changes one token's gradient outright.
        errors = np.linalg.norm(contender.output() - expected, axis=1) / np.linalg.norm(expected, axis=1)
        assert (
            np.mean(errors < contender.tolerance) > 0.99 and errors.max() < 0.1
        ), f"{name} disagrees by {errors.max()}"
        contender.close()
    return seconds


def measure(shape: str, libraries: dict[str, Library], threads: int, rounds: int) -> Result:
    job, own = LayerJob(*SHAPES[shape], threads), libraries["switchyard"]
    flops, bandwidth = [], []

    def probe() -> None:
        flops.append(own.peak_flops(threads, returns=ctypes.c_double))
        bandwidth.append(own.peak_bandwidth(threads, returns=ctypes.c_double))

    seconds = race(
        {
            "float32": ours(own, job, 32),
            "bfloat16": ours(own, job, 16),
            "int8": ours(own, job, 8),
            "transformers": transformers(job),
            "Eigen": eigen(libraries["eigen"], job),
            "oneDNN shared": onednn(libraries["onednn"], job, thread_per_expert=False),
            "oneDNN apart": onednn(libraries["onednn"], job, thread_per_expert=True),
            "ggml": ggml(libraries["ggml"], job, quantized=False),
            "ggml Q8_0": ggml(libraries["ggml"], job, quantized=True),
        },
        rounds,
        probe,
    )
    both_ways = race(
        {"float32": ours(own, job, 32, backward=True), "transformers": transformers(job, backward=True)}, rounds
    )
    result = Result(shape, statistics.median(flops), statistics.median(bandwidth), seconds)
    seconds["oneDNN"] = min(seconds["oneDNN shared"], seconds["oneDNN apart"])
    seconds["limit"] = max(
        4 * D_MODEL * D_FF * job.tokens / result.flops,
        8 * D_MODEL * D_FF * int(np.count_nonzero(job.load)) / result.bandwidth,
    )
    seconds |= {f"{name} both": time for name, time in both_ways.items()}
    return result


def report(results: list[Result]) -> str:
    def ms(r: Result, name: str) -> str:
        return f"{1000 * r.seconds[name]:.{1 if r.seconds[name] < 0.1 else 0}f}"

    def versus(r: Result, name: str, base: str = "float32") -> str:
        return f"{ms(r, name)} ({r.seconds[name] / r.seconds[base]:.2f}x)"

    flops, bandwidth = (statistics.median(getattr(r, rate) for r in results) / 1e9 for rate in ("flops", "bandwidth"))
    forward = [
        [
            r.shape,
            "{}, {}".format(*SHAPES[r.shape]),
            ms(r, "limit"),
            f"**{ms(r, 'float32')}**",
            f"{r.seconds['limit'] / r.seconds['float32']:.0%}",
            *(versus(r, peer) for peer in PEERS),
        ]
        for r in results
    ]
    others = [
        [
            r.shape,
            ms(r, "float32 both"),
            versus(r, "transformers both", "float32 both"),
            versus(r, "bfloat16"),
            versus(r, "int8"),
            versus(r, "ggml Q8_0", "int8"),
        ]
        for r in results
    ]
    return (
        f"The machine gave {flops:.0f} GFLOP/s and {bandwidth:.1f} GB/s.\n\n"
        + table(["shape", "experts, tokens", "limit", "Switchyard", "of the limit", *PEERS], forward)
        + "\n"
        + table(
            [
                "shape",
                "forward and backward",
                "the same in transformers",
                "bfloat16 forward",
                "int8 forward",
                "ggml Q8_0 (against int8)",
            ],
            others,
        )
    )


def draw(results: list[Result], file: Path) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    colours = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#999999")
    for place, (name, colour) in enumerate(zip(("float32", *PEERS), colours, strict=True)):
        shares = [100 * r.seconds["limit"] / r.seconds[name] for r in results]
        axes.bar(
            np.arange(len(results)) + 0.16 * (place - 2),
            shares,
            0.15,
            color=colour,
            label=name if place else "Switchyard",
        )
    axes.set_xticks(
        range(len(results)), ["{}\n{} experts\n{} tokens".format(r.shape, *SHAPES[r.shape]) for r in results]
    )
    axes.set(ylim=(0, 100), ylabel="% of the machine's limit", title="Forward pass in float32")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(file, metadata={"Date": None})
