"""Each feature on small and large inputs, from C++ and through the command, beside its limit or a peer."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer

import models
from granite import NAME, TransformersModel, texts
from harness import Library, english, interleaved, published, table
from llama_model import LlamaModel, gguf_file, quantize
from switchyard_model import MAPPED, OwnModel


@dataclass(frozen=True)
class Finding:
    """All in seconds."""

    feature: str
    own: float
    command: float | None
    yardstick: str
    theirs: float

    def row(self) -> list[str]:
        command = "–" if self.command is None else f"{self.command:.3g}"
        ratio = self.theirs / self.own
        verdict = f"{ratio:.0%}" if self.yardstick == "limit" else f"{ratio:.2f}x"
        return [self.feature, f"{self.own:.3g}", command, self.yardstick, f"{self.theirs:.3g} ({verdict})"]


def seconds_of(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


class Survey:
    def __init__(self, library: Library, program: Path, peers: Path, work: Path, folder: Path, threads: int) -> None:
        self.library, self.program, self.peers, self.work = library, program, peers, work
        self.folder, self.threads = folder, threads
        self.source, self.packed = published(NAME), folder / "packed"
        self.tokenizer = Tokenizer.from_file(str(self.source / "tokenizer.json"))
        self.q8_file = gguf_file(peers, self.source, work / "granite", 8)
        (folder / "book.txt").write_text(english(100_000))
        self.command(f"convert --model {NAME} --dtype int8 --pack --out packed")

    def command(self, arguments: str, lines: str = "") -> tuple[float, float]:
        """The seconds to its first output, and to its end."""
        (self.folder / "input").write_text(lines)
        words = [str(self.program), *arguments.split(), "--threads", str(self.threads)]
        with (self.folder / "input").open() as stdin, (self.folder / "log").open("w") as log:
            start = time.perf_counter()
            with subprocess.Popen(words, cwd=self.folder, stdin=stdin, stdout=subprocess.PIPE, stderr=log) as process:
                assert process.stdout is not None
                process.stdout.read(1)
                first = time.perf_counter() - start
                process.stdout.read()
            whole = time.perf_counter() - start
        assert process.returncode == 0, (self.folder / "log").read_text()
        shutil.rmtree(self.folder / "result", ignore_errors=True)
        return first, whole

    def generate_command(self, ids: np.ndarray, count: int, flags: str = "") -> tuple[float, float]:
        lines = "".join(self.tokenizer.decode(row) + "\n" for row in ids.tolist())
        return self.command(f"generate --model packed --min-new-tokens {count} --max-new-tokens {count} {flags}", lines)

    def against_limits(self) -> Iterator[Finding]:
        """These limits count attention too: its arithmetic in bfloat16, and the bytes of the cache."""
        model = OwnModel(self.library, self.source, 8, self.threads)
        operations, weight_bytes, head_operations, key_operations, key_bytes = model.costs()
        rates = [self.library.peak_operations(self.threads, bits, returns=ctypes.c_double) for bits in (8, 16)]
        bandwidth = partial(self.library.peak_bandwidth, self.threads, returns=ctypes.c_double)

        def prompt_limit(length: int, with_head: bool = False) -> float:
            products = length * (operations + with_head * head_operations)
            return float(products / rates[0] + length**2 / 2 * key_operations / rates[1])

        def steps(feature: str, depth: int, count: int, top_p: float = 0) -> Finding:
            ids, before = texts(1, depth), bandwidth()
            own = seconds_of(lambda: model.generate(ids, count + 1, count + 1, top_p=top_p)) - model.first_token_seconds
            limit = count * (weight_bytes + (depth + count / 2) * key_bytes) / max(before, bandwidth())
            first, whole = self.generate_command(ids, count + 1, f"--top-p {top_p}" if top_p else "")
            return Finding(feature, own, whole - first, "limit", limit)

        yield steps("128 tokens, sampled with top-p", 16, 128, 0.95)
        yield steps("128 tokens at a depth of 4,000", 4000, 128)
        ids = texts(1, 8000)
        own = seconds_of(lambda: model.generate(ids, 1, 1))
        yield Finding("a prompt of 8,000", own, self.generate_command(ids, 1)[1], "limit", prompt_limit(8000))
        own = interleaved({"": lambda: model.loss(ids[0, :2048])}, 1)[""]
        command = self.command("score --model packed --text book.txt --input-length 2048 --examples 1")[1]
        yield Finding("scoring 2,048 tokens", own, command, "limit", prompt_limit(2048, with_head=True))
        model.close()

    def race(
        self, feature: str, own: Callable[[], object], command: float | None, name: str, peer: Callable[[], object]
    ) -> Finding:
        seconds = interleaved({"own": own, "peer": peer}, 1)
        return Finding(feature, seconds["own"], command, name, seconds["peer"])

    def against_generators(self) -> Iterator[Finding]:
        open_llama = partial(LlamaModel, self.peers, self.q8_file, self.threads, False, True)
        open_own = partial(OwnModel, self.library, self.packed, MAPPED, self.threads)

        def first_token(opened: OwnModel | LlamaModel) -> None:
            opened.generate(short[:, :4].copy(), 1, 1)
            opened.close()

        short, batch, long = texts(1, 16), texts(16, 16), texts(1, 512)
        yield self.race(
            "opening, and one token",
            lambda: first_token(open_own()),
            self.generate_command(short[:, :4], 1)[1],
            "llama.cpp",
            lambda: first_token(open_llama()),
        )
        model, llama = OwnModel(self.library, self.source, 8, self.threads), open_llama()
        peer = TransformersModel(torch.bfloat16)
        yield self.race(
            "a prompt of 16",
            lambda: model.generate(short, 1, 1),
            self.generate_command(short, 1)[1],
            "llama.cpp",
            lambda: llama.generate(short, 1, 1),
        )
        yield self.race(
            "16 prompts of 16, and 16 tokens",
            lambda: model.generate(batch, 16, 16),
            self.generate_command(batch, 16)[1],
            "transformers",
            lambda: peer.generate(batch, 16, 16),
        )
        yield self.race(
            "a prompt of 512, and 16 tokens with 4 beams",
            lambda: model.generate(long, 16, 16, beams=4),
            self.generate_command(long, 16, "--beams 4")[1],
            "transformers",
            lambda: peer.model.generate(torch.from_numpy(long), num_beams=4, min_new_tokens=16, max_new_tokens=16),
        )
        model.close()
        llama.close()

    def of_files(self) -> Iterator[Finding]:
        result, book = self.folder / "result", english(100_000)
        stored = np.memmap(self.source / "model.safetensors", np.uint8, "c")

        def save(bits: int) -> None:
            shutil.rmtree(result, ignore_errors=True)
            model = OwnModel(self.library, self.source, bits, self.threads)
            model.save(result)
            model.close()

        def write_plainly() -> None:
            (self.folder / "copy").unlink(missing_ok=True)
            with (self.folder / "copy").open("wb") as file:
                file.write(stored.data)
                os.fsync(file.fileno())

        yield self.race(
            "opening the tokenizer, and encoding 0.4 MB",
            lambda: self.library.count_tokens(bytes(self.source), book.encode()),
            None,
            "tokenizers",
            lambda: Tokenizer.from_file(str(self.source / "tokenizer.json")).encode_batch_fast([book]),
        )
        yield self.race(
            "packing in bfloat16",
            lambda: OwnModel(self.library, self.source, 16, self.threads).close(),
            None,
            "a copy in PyTorch",
            lambda: torch.from_numpy(stored).clone(),
        )
        yield self.race(
            "converting to int8, and saving",
            lambda: save(8),
            self.command(f"convert --model {NAME} --dtype int8 --pack --out other")[1],
            "llama.cpp",
            lambda: quantize(
                self.peers, gguf_file(self.peers, self.source, self.work / "granite", 16), self.folder / "copy", 8
            ),
        )
        shutil.rmtree(result)
        command = self.command(f"convert --model {NAME} --out result")[1]
        yield self.race("saving as stored", lambda: save(MAPPED), command, "a plain write", write_plainly)
        shutil.rmtree(result)

    def of_training(self) -> Iterator[Finding]:
        small = models.small_model(self.work)
        for optimizer in ("AdamW", "Adafactor"):
            model = OwnModel(self.library, small, MAPPED, self.threads)
            own, peer = model.updater(optimizer), models.peer_update(small, optimizer)
            yield self.race(f"{optimizer}'s update of `small`", own, None, "PyTorch", peer)
            model.close()
        micro, batch, count = models.micro_model(self.work), models.training_batch(384), 50
        step = OwnModel(self.library, micro, MAPPED, self.threads).trainer("Adafactor", 32, *batch)
        peer_step = models.peer_step(micro, "Adafactor", 32, self.threads)
        yield self.race(
            f"{count} steps of `micro`, the capacity study's model",
            lambda: [step() for _ in range(count)],
            self.command(f"train --preset micro --text book.txt --steps {count} --eval-examples 8 --out result")[1],
            "transformers",
            lambda: [peer_step() for _ in range(count)],
        )


def report(library: Library, program: Path, peers: Path, work: Path, threads: int) -> str:
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        survey, rows = Survey(library, program.resolve(), peers, work, Path(folder), threads), []
        for part in (survey.against_limits, survey.against_generators, survey.of_files, survey.of_training):
            for finding in part():
                rows.append(finding.row())
                print(*rows[-1], file=sys.stderr)
    return table(["seconds", "from C++", "the command", "beside", "its time"], rows)
