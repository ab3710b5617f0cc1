"""A trained MoE against llama.cpp and transformers: its speed, its loss in each type, and a fine-tuning step."""

import ctypes
import itertools
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness import Library, english, has_native_bfloat16, interleaved, published, table
from llama_model import TYPES, LlamaModel, gguf_file
from switchyard_model import MAPPED, OwnModel

NAME = "ibm-granite/granite-3.1-1b-a400m-instruct"
PROMPT, STEPS, SCORED_TEXTS = 512, 64, 16
OWN_TYPES = {16: "bfloat16", 8: "int8", 4: "int4"}


class Generator(Protocol):
    first_token_seconds: float

    def generate(self, ids: np.ndarray, most: int, least: int) -> np.ndarray: ...


class TransformersModel:
    def __init__(self, dtype: torch.dtype) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(published(NAME), dtype=dtype).eval()
        self.first_token_seconds = 0.0

    @torch.inference_mode()
    def generate(self, ids: np.ndarray, most: int, least: int) -> np.ndarray:
        """Greedy, without the bookkeeping of transformers' own loop. No token ends the text."""
        assert least == most
        start = time.perf_counter()
        out = self.model(torch.from_numpy(ids), logits_to_keep=1)
        self.first_token_seconds = time.perf_counter() - start
        text = [out.logits.argmax(-1)]
        while len(text) < most:
            out = self.model(text[-1], cache=out.cache)
            text.append(out.logits.argmax(-1))
        return torch.cat(text, 1).numpy()


def texts(count: int, length: int) -> np.ndarray:
    ids = AutoTokenizer.from_pretrained(published(NAME)).encode(english(count * length))
    return np.array(ids[: count * length]).reshape(count, length)


def rates_of(model: Generator, prompt: np.ndarray, steps: int = STEPS) -> tuple[float, float]:
    """Tokens a second for the prompt, and for generating."""
    time.sleep(0.05)  # for the last contender's threads to stop spinning
    start = time.perf_counter()
    model.generate(prompt, steps + 1, steps + 1)
    return prompt.size / model.first_token_seconds, steps / (time.perf_counter() - start - model.first_token_seconds)


def best_llama_models(peers: Path, file: Path, threads: int, prompt: np.ndarray) -> list[LlamaModel]:
    """The fastest setting on a prompt, and if that is another, the fastest in generating."""
    settings = itertools.product([False] if "BF16" in file.name else [False, True], [False, True])
    models = [LlamaModel(peers, file, threads, *setting) for setting in settings]
    for model in models:
        rates_of(model, prompt[:, :64], 4)
    rates = np.array([rates_of(model, prompt, 32) for model in models])
    best = set(rates.argmax(0).tolist())
    for i in set(range(len(models))) - best:
        models[i].close()
    return [models[i] for i in best]


def speed(library: Library, peers: Path, work: Path, threads: int, rounds: int) -> str:
    folder, prompt = published(NAME), texts(1, PROMPT)
    transformers = {"bfloat16": TransformersModel(torch.bfloat16), "float32": TransformersModel(torch.float32)}
    ours = {bits: OwnModel(library, folder, bits, threads) for bits in OWN_TYPES}
    contenders: dict[str, list[Any]] = {f"transformers {dtype}": [model] for dtype, model in transformers.items()}
    for bits, name in OWN_TYPES.items():
        contenders[name] = [ours[bits]]
        contenders[TYPES[bits]] = best_llama_models(
            peers, gguf_file(peers, folder, work / "granite", bits), threads, prompt
        )
    everyone = [model for models in contenders.values() for model in models]
    expected = transformers["float32"].generate(prompt[:, :64], 1, 1)
    assert all(model.generate(prompt[:, :64], 4, 4)[0, 0] == expected for model in everyone), "the tokens disagree"

    # Memory's speed comes and goes, so each of our runs is set beside the faster of two probes around it.
    bandwidth = partial(library.peak_bandwidth, threads, returns=ctypes.c_double)
    seen: dict[Any, list[tuple[float, float]]] = {model: [] for model in everyone}
    bandwidths: dict[Any, list[float]] = {model: [] for model in ours.values()}
    for number, model in itertools.product(range(rounds), everyone):
        if model is transformers["bfloat16"] and number > 0 and not has_native_bfloat16():
            continue
        before = bandwidth() if model in bandwidths else 0
        seen[model].append(rates_of(model, prompt))
        if model in bandwidths:
            bandwidths[model].append(max(before, bandwidth()))
    rates = {name: np.max([np.median(seen[model], 0) for model in models], 0) for name, models in contenders.items()}
    print({name: rate.round(1).tolist() for name, rate in rates.items()}, file=sys.stderr)

    rows = []
    for (phase, label), (bits, name) in itertools.product(
        enumerate(["prompt of 512", "generating"]), OWN_TYPES.items()
    ):
        operations, weight_bytes, *_ = ours[bits].costs()
        limits = [measured / weight_bytes for measured in bandwidths[ours[bits]]]
        if phase == 0:
            limits = [library.peak_operations(threads, bits, returns=ctypes.c_double) / operations] * rounds
        own = rates[name][phase]
        share = statistics.median(run[phase] / limit for run, limit in zip(seen[ours[bits]], limits, strict=True))
        others = [rates[peer][phase] for peer in (TYPES[bits], "transformers bfloat16", "transformers float32")]
        rows.append(
            [
                f"{label}, {name}",
                f"{statistics.median(limits):.0f}",
                f"**{own:.1f} ({share:.0%})**",
                *(f"{other:.1f} ({own / other:.2f}x)" for other in others),
            ]
        )
    for model in everyone:
        getattr(model, "close", lambda: None)()
    return table(
        ["tokens/s", "limit", "Switchyard", "llama.cpp", "transformers, bfloat16", "transformers, float32"], rows
    )


def quality(library: Library, peers: Path, work: Path, threads: int) -> str:
    folder, scored = published(NAME), texts(SCORED_TEXTS, PROMPT + 1)

    def losses_of(model: OwnModel | LlamaModel) -> np.ndarray:
        losses = np.array([model.loss(text) for text in scored])
        model.close()
        return losses

    def added(losses: np.ndarray, base: np.ndarray) -> str:
        error = (losses - base).std(ddof=1) / len(base) ** 0.5
        return f"{(losses - base).mean():+.4f} ± {error:.4f}"

    exact = losses_of(OwnModel(library, folder, 32, threads))
    own = {bits: losses_of(OwnModel(library, folder, bits, threads)) for bits in OWN_TYPES}
    files = {bits: gguf_file(peers, folder, work / "granite", bits) for bits in TYPES}
    peer = {bits: losses_of(LlamaModel(peers, file, threads, True, True)) for bits, file in files.items()}
    rows = [
        [name, added(own[bits], exact), TYPES[bits], added(peer[bits], peer[16]) if bits < 16 else "–"]
        for bits, name in OWN_TYPES.items()
    ]
    return table(["Switchyard", "nats over float32", "llama.cpp", "nats over BF16"], rows)


def fine_tuning(library: Library, threads: int, rounds: int) -> str:
    """One side at a time, since the two do not fit in memory together."""
    ids, dtype = texts(1, PROMPT + 1), "bfloat16" if has_native_bfloat16() else "float32"
    own = OwnModel(library, published(NAME), MAPPED, threads)
    step = own.trainer("Adafactor", 16, ids, None)
    own_loss = step()
    own_seconds = interleaved({"": step}, rounds)[""]
    own.close()
    model = TransformersModel(getattr(torch, dtype)).model

    def passes() -> float:
        model.zero_grad()
        logits = model(torch.from_numpy(ids[:, :-1]), use_cache=False).logits[0]
        loss = torch.nn.functional.cross_entropy(logits.float(), torch.from_numpy(ids[0, 1:]))
        loss.backward()
        return float(loss.detach())

    assert abs(passes() - own_loss) < 0.03, "the losses disagree"
    peer_seconds = interleaved({"": passes}, rounds)[""]
    return table(
        ["Switchyard's whole step in bfloat16, s", f"transformers' two passes in {dtype}"],
        [[f"{own_seconds:.1f}", f"{peer_seconds:.1f} ({peer_seconds / own_seconds:.2f}x)"]],
    )
