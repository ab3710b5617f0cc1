"""Our side of the races of whole models."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import numpy as np

from harness import Library

MAPPED = 0
PADDING = -1


class OwnModel:
    """`bits` is 32, 16, 8 or 4 for packed weights."""

    def __init__(self, library: Library, folder: Path, bits: int, threads: int) -> None:
        self.library = library
        self.handle = library.model_open(bytes(folder), bits, threads)
        self.first_token_seconds = 0.0

    def close(self) -> None:
        self.library.model_close(self.handle)

    def costs(self) -> np.ndarray:
        """As model_costs() in switchyard_model.cpp lists them."""
        costs = np.zeros(5)
        self.library.model_costs(self.handle, costs)
        return costs

    def generate(self, ids: np.ndarray, most: int, least: int = 0, beams: int = 1, top_p: float = 0) -> np.ndarray:
        out = np.zeros((len(ids), most), np.int64)
        self.first_token_seconds = self.library.model_generate(
            self.handle, ids, *ids.shape, least, most, beams, ctypes.c_double(top_p), out, returns=ctypes.c_double
        )
        return out

    def loss(self, ids: np.ndarray) -> float:
        return float(self.library.model_loss(self.handle, ids, len(ids), returns=ctypes.c_double))

    def save(self, folder: Path) -> None:
        self.library.model_save(self.handle, bytes(folder))

    def updater(self, optimizer: str) -> Callable[[], object]:
        """Each call of the result updates all weights, by gradients that stay the same."""
        self.library.model_start_updating(self.handle, int(optimizer == "Adafactor"))
        return lambda: self.library.model_update(self.handle)

    def trainer(self, optimizer: str, bits: int, ids: np.ndarray, labels: np.ndarray | None) -> Callable[[], float]:
        """Each call of the result takes a step on this batch. A decoder-only model takes no labels."""
        self.library.model_start_training(self.handle, int(optimizer == "Adafactor"), bits)
        sizes = (*ids.shape, 0 if labels is None else labels.shape[1])
        return lambda: float(self.library.model_step(self.handle, ids, labels, *sizes, returns=ctypes.c_double))
