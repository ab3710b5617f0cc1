"""Checks contenders, finds each peer's best setting, and times them turn by turn from cold caches."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import torch

PATIENCE = 1.0  # seconds of timed runs, after which a peer that is far behind sits out
FAR_BEHIND = 2.5
FEWEST_ROUNDS = 3


class Unsupported(Exception):
    """A peer has no real implementation of this type or shape on this processor."""


@dataclass(frozen=True)
class Length:
    """A race ends after `rounds`, or after the fewest once its timed runs add up to `seconds`."""

    rounds: int
    seconds: float


@dataclass
class Contender:
    run: Callable[[], object]
    output: Callable[[], np.ndarray]
    expected: np.ndarray
    close: Callable[[], object] = lambda: None


Settings = Mapping[str, Callable[[], Contender]]


@dataclass
class Entry:
    """What a contender did."""

    setting: str
    error: float
    trial: float  # its best time before the race
    times: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.times or [self.trial])


@cache
def cache_filler() -> torch.Tensor:
    sizes = [
        int(file.read_text().strip("K\n")) << 10 for file in Path("/sys/devices/system/cpu").glob("cpu0/cache/*/size")
    ]
    size = max(128 << 20, 4 * max(sizes, default=0), torch.get_num_threads() * (32 << 20))
    return torch.from_numpy(np.ones(size // 4, np.float32))


def cold_seconds(contender: Contender) -> float:
    cache_filler().sum()  # on all threads, since cores may not share a cache
    time.sleep(0.02)  # for OpenMP's threads to stop spinning
    start = time.perf_counter()
    contender.run()
    return time.perf_counter() - start


def warmed_up(name: str, setting: str, contender: Contender, tolerance: float, to_beat: float = 0) -> Entry:
    """Fails if the output is wrong. The first run touches fresh memory, so it is not timed.

    A setting that comes near `to_beat` gets a second trial.
    """
    contender.run()
    error = float(np.linalg.norm(contender.output() - contender.expected) / np.linalg.norm(contender.expected))
    assert error < tolerance, f"{name} ({setting}) is off by {error:.2g}"
    trial = cold_seconds(contender)
    if trial < min(PATIENCE / 2, FAR_BEHIND * to_beat):
        trial = min(trial, cold_seconds(contender))
    return Entry(setting, error, trial)


def at_its_best(name: str, settings: Settings, tolerance: float) -> tuple[Contender, Entry] | None:
    """Holds at most two settings at a time, since each may have its own copy of the weights."""
    best: tuple[Contender, Entry] | None = None
    for setting, make in settings.items():
        try:
            contender = make()
        except Unsupported:
            continue
        to_beat = best[1].trial if best else math.inf
        entry = warmed_up(name, setting, contender, tolerance, to_beat if len(settings) > 1 else 0)
        if best is None:
            best = contender, entry
        elif entry.trial < best[1].trial:
            best[0].close()
            best = contender, entry
        else:
            contender.close()
        del contender
    return best


def race(
    ours: Mapping[str, Contender],
    peers: Iterable[tuple[str, Settings]],
    tolerances: tuple[float, float],
    length: Length,
    probe: Callable[[int], None] = lambda _: None,
) -> dict[str, Entry]:
    """`tolerances` are ours and the peers'. `probe` runs before each round. Closes the contenders."""
    contenders, entries = dict(ours), {}
    for name, settings in peers:
        if best := at_its_best(name, settings, tolerances[1]):
            contenders[name], entries[name] = best
    entries = {name: warmed_up(name, "", own, tolerances[0]) for name, own in ours.items()} | entries
    slow = FAR_BEHIND * max(entries[name].trial for name in ours)
    for number in range(length.rounds):
        if number >= FEWEST_ROUNDS and sum(sum(entry.times) for entry in entries.values()) > length.seconds:
            break
        probe(number)
        for name, entry in entries.items():
            if name in ours or entry.seconds < slow or sum(entry.times or [entry.trial]) < PATIENCE:
                entry.times.append(cold_seconds(contenders[name]))
    for contender in contenders.values():
        contender.close()
    return entries
