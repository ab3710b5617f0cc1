"""Calls into C libraries, and times contenders turn by turn."""

import ctypes
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Row = list[str]


class Library:
    """A C library whose arguments are arrays, numbers and pointers, and whose results are pointers unless stated."""

    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any, returns: Any = ctypes.c_void_p) -> Any:
            function = getattr(self.library, name)
            function.restype = returns
            return function(*map(as_argument, arguments))

        return call


def as_argument(value: Any) -> Any:
    if isinstance(value, int):
        return ctypes.c_int64(value)
    return ctypes.c_void_p(value.ctypes.data) if hasattr(value, "ctypes") else value


def interleaved(jobs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each job's median seconds. The first round only warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            time.sleep(0.05)  # for the last contender's threads to stop spinning
            start = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def table(header: Row, rows: list[Row]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def published(name: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.model", "*.txt", "model.safetensors"]))


def english(words: int) -> str:
    """The start of Python's language reference, which comes with Python."""
    from pydoc_data.topics import topics

    return " ".join(" ".join(topics.values()).split()[:words])


def has_native_bfloat16() -> bool:
    """Without it, PyTorch's bfloat16 products are about ten times as slow as its float32 ones."""
    return "bf16" in Path("/proc/cpuinfo").read_text()
