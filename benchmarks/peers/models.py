"""Whole models against transformers and CTranslate2. A peer is imported where it is used, so that the processes
whose memory is measured hold only one side."""

import ctypes
import multiprocessing
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness import Library, interleaved, table

NEW_TOKENS = 48
SENTENCES = [
    f"translate English to German: {subject} {verb} {rest}."
    for subject in ("The old gardener", "My youngest sister", "A committee of experts", "Nobody in the village")
    for verb in ("has written about", "wanted to visit")
    for rest in (
        "the bridge",
        "the new station near the river",
        "a museum that opened last winter",
        "the mountains in the north, where it snows until May",
    )
]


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


def our_generator(library: Library, folder: Path, bits: int, threads: int) -> Callable[[np.ndarray, int], np.ndarray]:
    model = library.model_open(bytes(folder), bits, threads)

    def generate(ids: np.ndarray, most: int) -> np.ndarray:
        out = np.zeros((len(ids), most), np.int64)
        library.model_generate(model, ids, *ids.shape, most, out)
        return out

    return generate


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
    generators = {
        "transformers, float32": peer(torch.float32),
        "transformers, bfloat16": peer(torch.bfloat16),
        "Switchyard, float32, packed": our_generator(library, base[8], 32, threads),
        "Switchyard, bfloat16, mapped": our_generator(library, base[8], 0, threads),
        "Switchyard, bfloat16, mapped, 64 experts": our_generator(library, base[64], 0, threads),
        "Switchyard, bfloat16, packed": our_generator(library, base[8], 16, threads),
        "Switchyard, int8, packed": our_generator(library, base[8], 8, threads),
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


def training_batch() -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.integers(2, 8192, (16, 128)), random.integers(2, 8192, (16, 32))


def our_step(library_path: Path, folder: Path, optimizer: str, threads: int) -> Callable[[], float]:
    library = Library(library_path)
    model = library.model_open(bytes(folder), 0, threads)
    library.model_start_training(model, int(optimizer == "Adafactor"))
    return partial(library.model_step, model, *training_batch(), 16, 128, 32, returns=ctypes.c_double)


def peer_step(folder: Path, optimizer: str, threads: int) -> Callable[[], float]:
    import torch
    from transformers import Adafactor, SwitchTransformersForConditionalGeneration

    torch.set_num_threads(threads)
    model = SwitchTransformersForConditionalGeneration.from_pretrained(folder).train()
    update: torch.optim.Optimizer
    if optimizer == "AdamW":
        update = torch.optim.AdamW(model.parameters(), lr=1e-4, betas=(0.9, 0.98), weight_decay=0, fused=True)
    else:
        update = Adafactor(model.parameters(), lr=1e-4, relative_step=False)
    ids, labels = map(torch.from_numpy, training_batch())

    def step() -> float:
        update.zero_grad()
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
    folder = random_model(
        work / "small", "float32", vocab_size=8192, d_model=256, d_ff=1024, num_heads=4, num_experts=32, **blocks(4)
    )
    rows = []
    for optimizer in ("AdamW", "Adafactor"):
        makers = [
            partial(our_step, library_path, folder, optimizer, threads),
            partial(peer_step, folder, optimizer, threads),
        ]
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            own_peak, peer_peak = pool.map(peak_megabytes, makers, chunksize=1)
        own, peer = (make() for make in makers)
        assert abs(own() - peer()) < 1e-3, "the losses disagree"
        own_ms, peer_ms = (1000 * time for time in interleaved({"own": own, "peer": peer}, rounds).values())
        rows.append(
            [
                optimizer,
                f"{own_ms:.0f}",
                f"{peer_ms:.0f} ({peer_ms / own_ms:.2f}x)",
                f"{own_peak:.0f}",
                f"{peer_peak:.0f} ({peer_peak / own_peak:.2f}x)",
            ]
        )
    return table(["optimizer", "step, ms", "in transformers", "peak memory, MB", "in transformers"], rows)


def translation(library: Library, work: Path, threads: int, rounds: int) -> str:
    import ctranslate2
    from huggingface_hub import snapshot_download
    from transformers import AutoTokenizer

    folder = Path(snapshot_download("google-t5/t5-small", allow_patterns=["*.json", "*.model", "model.safetensors"]))
    converted = ctranslate2.converters.TransformersConverter(str(folder)).convert(
        str(work / "t5-small-ct2"), force=True
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    pieces = [tokenizer.convert_ids_to_tokens(tokenizer.encode(sentence)) for sentence in SENTENCES]
    ids = np.array(tokenizer(SENTENCES, padding=True).input_ids)

    def compare(dtype: str, batch: int) -> list[str]:
        generate = our_generator(library, folder, 32 if dtype == "float32" else 8, threads)
        translator = ctranslate2.Translator(converted, compute_type=dtype, intra_threads=threads)
        starts = range(0, len(ids), batch) if batch > 1 else range(0, len(ids), 3)

        def own() -> list[list[int]]:
            return [[t for t in text if t > 1] for i in starts for text in generate(ids[i : i + batch], 64).tolist()]

        def peer() -> list[Any]:
            found = [
                r
                for i in starts
                for r in translator.translate_batch(pieces[i : i + batch], beam_size=1, max_decoding_length=64)
            ]
            return [tokenizer.convert_tokens_to_ids(r.hypotheses[0]) for r in found]

        assert dtype != "float32" or own() == peer(), "the translations disagree"
        seconds = interleaved({"own": own, "peer": peer}, rounds)
        own_rate, peer_rate = (sum(len(text) + 1 for text in job()) / seconds[job.__name__] for job in (own, peer))
        return [dtype, str(batch), f"{own_rate:.0f}", f"{peer_rate:.0f}", f"{own_rate / peer_rate:.2f}x"]

    rows = [compare(dtype, batch) for dtype in ("float32", "int8") for batch in (1, 32)]
    return table(["weights", "batch", "Switchyard, tokens/s", "CTranslate2", "ratio"], rows)
