"""Switch models with random weights against transformers. A peer is imported where it is used, so that the processes
whose memory is measured hold only one side."""

import multiprocessing
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness import Library, has_native_bfloat16, interleaved, table
from switchyard_model import MAPPED, OwnModel

NEW_TOKENS = 48


def random_model(folder: Path, dtype: str, **sizes: Any) -> Path:
    """Made once. bfloat16 is saved as pytorch_model.bin, as the published Switch checkpoints are."""
    import torch
    from transformers import SwitchTransformersConfig, SwitchTransformersForConditionalGeneration

    if not (folder / "config.json").exists():
        torch.manual_seed(0)
        sizes["decoder_start_token_id"] = 0
        config = SwitchTransformersConfig(**sizes, expert_capacity=4096, router_jitter_noise=0.0, dropout_rate=0.0)
        model = SwitchTransformersForConditionalGeneration._from_config(config, dtype=getattr(torch, dtype))
        model.decoder.final_layer_norm.weight.data.normal_()  # or a tied head would repeat the start token for ever
        folder.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
        config.save_pretrained(folder)
    return folder


def blocks(count: int) -> dict[str, int]:
    return {
        "num_layers": count,
        "num_decoder_layers": count,
        "num_sparse_encoder_layers": count // 2,
        "num_sparse_decoder_layers": count // 2,
    }


def decoding(library: Library, work: Path, threads: int, rounds: int) -> str:
    import torch
    from transformers import SwitchTransformersForConditionalGeneration

    def peer(dtype: Any) -> Callable[[np.ndarray, int], np.ndarray]:
        model = SwitchTransformersForConditionalGeneration.from_pretrained(base[8], dtype=dtype).eval()
        return lambda ids, most: model.generate(torch.from_numpy(ids), max_new_tokens=most)[:, 1:].numpy()

    base = {
        n: random_model(
            work / f"base-{n}", "bfloat16", d_model=768, d_ff=3072, num_heads=12, num_experts=n, **blocks(12)
        )
        for n in (8, 64)
    }
    generators: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
        "transformers, float32": peer(torch.float32),
        "transformers, bfloat16": peer(torch.bfloat16),
        "Switchyard, float32, packed": OwnModel(library, base[8], 32, threads).generate,
        "Switchyard, bfloat16, mapped": OwnModel(library, base[8], MAPPED, threads).generate,
        "Switchyard, bfloat16, mapped, 64 experts": OwnModel(library, base[64], MAPPED, threads).generate,
        "Switchyard, bfloat16, packed": OwnModel(library, base[8], 16, threads).generate,
        "Switchyard, int8, packed": OwnModel(library, base[8], 8, threads).generate,
    }
    prompt = np.random.default_rng(0).integers(2, 32000, (1, 64))
    texts = {name: generate(prompt, NEW_TOKENS + 1) for name, generate in generators.items()}
    assert all(np.count_nonzero(text > 1) >= NEW_TOKENS for text in texts.values()), "a text ended early"
    assert np.array_equal(texts["Switchyard, float32, packed"], texts["transformers, float32"])
    jobs = {
        f"{name}/{most}": partial(generate, prompt, most)
        for name, generate in generators.items()
        for most in (1, NEW_TOKENS + 1)
    }
    seconds = interleaved(jobs, rounds)
    rates = {name: NEW_TOKENS / (seconds[f"{name}/{NEW_TOKENS + 1}"] - seconds[f"{name}/1"]) for name in generators}
    best_peer = max(rate for name, rate in rates.items() if name.startswith("transformers"))
    rows = [
        [name, f"{1000 * seconds[name + '/1']:.0f}", f"{rate:.1f}", f"{rate / best_peer:.2f}x"]
        for name, rate in rates.items()
    ]
    return table(["", "first token, ms", "tokens/s", "against transformers' best"], rows)


def small_model(work: Path) -> Path:
    sizes = {"d_model": 256, "d_ff": 1024, "num_heads": 4, "num_experts": 32}
    return random_model(work / "small", "float32", vocab_size=8192, **sizes, **blocks(4))


def micro_model(work: Path) -> Path:
    sizes = {"d_model": 64, "d_ff": 256, "num_heads": 4, "d_kv": 16, "num_experts": 8}
    return random_model(work / "micro", "float32", vocab_size=384, **sizes, **blocks(2))


def training_batch(vocabulary: int = 8192) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.integers(2, vocabulary, (16, 128)), random.integers(2, vocabulary, (16, 32))


def our_step(library_path: Path, folder: Path, optimizer: str, bits: int, threads: int) -> Callable[[], float]:
    return OwnModel(Library(library_path), folder, MAPPED, threads).trainer(optimizer, bits, *training_batch())


def peer_training(folder: Path, optimizer: str) -> tuple[Any, Any]:
    """The model and its optimizer."""
    import torch
    from transformers import Adafactor, SwitchTransformersForConditionalGeneration

    model = SwitchTransformersForConditionalGeneration.from_pretrained(folder).train()
    if optimizer == "AdamW":
        return model, torch.optim.AdamW(model.parameters(), lr=1e-4, betas=(0.9, 0.98), weight_decay=0, fused=True)
    return model, Adafactor(model.parameters(), lr=1e-4, relative_step=False)


def peer_update(folder: Path, optimizer: str) -> Callable[[], object]:
    """As on our side, the gradients are the first weights, and their norm is checked."""
    import torch

    model, update = peer_training(folder, optimizer)
    for weight in model.parameters():
        weight.grad = weight.detach().clone()
    gradients = [weight.grad for weight in model.parameters()]
    return lambda: (torch.nn.utils.get_total_norm(gradients), update.step())


def peer_step(folder: Path, optimizer: str, bits: int, threads: int) -> Callable[[], float]:
    """Where bfloat16 would only slow it down, it stays in float32."""
    import torch

    torch.set_num_threads(threads)
    model, update = peer_training(folder, optimizer)
    ids, labels = map(torch.from_numpy, training_batch(model.config.vocab_size))

    def step() -> float:
        update.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bits == 16 and has_native_bfloat16()):
            loss = model(input_ids=ids, labels=labels, use_cache=False, output_router_logits=False).loss
        loss.backward()
        update.step()
        return float(loss.detach())

    return step


def peak_megabytes(make_step: Callable[[], Callable[[], float]]) -> float:
    step = make_step()
    for _ in range(4):
        step()
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def training(library_path: Path, work: Path, threads: int, rounds: int) -> str:
    folder, rows = small_model(work), []
    for optimizer, bits in (("AdamW", 32), ("Adafactor", 32), ("Adafactor", 16)):
        makers = [
            partial(our_step, library_path, folder, optimizer, bits, threads),
            partial(peer_step, folder, optimizer, bits, threads),
        ]
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            own_peak, peer_peak = pool.map(peak_megabytes, makers, chunksize=1)
        own, peer = (make() for make in makers)
        assert abs(own() - peer()) < (1e-3 if bits == 32 else 0.03), "the losses disagree"
        own_ms, peer_ms = (1000 * time for time in interleaved({"own": own, "peer": peer}, rounds).values())
        rows.append(
            [
                f"{optimizer}, {'float32' if bits == 32 else 'bfloat16'}",
                f"{own_ms:.0f}",
                f"{peer_ms:.0f} ({peer_ms / own_ms:.2f}x)",
                f"{own_peak:.0f}",
                f"{peer_peak:.0f} ({peer_peak / own_peak:.2f}x)",
            ]
        )
    return table(["optimizer", "step, ms", "in transformers", "peak memory, MB", "in transformers"], rows)
