"""One layer's weights, tokens and routing, shared by all contenders."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

D_MODEL, D_FF = 768, 3072


@dataclass
class Contender:
    run: Callable[[], object]
    output: Callable[[], np.ndarray]
    tolerance: float = 1e-4
    close: Callable[[], object] = lambda: None


class LayerJob:
    def __init__(self, experts: int, tokens: int, threads: int) -> None:
        def normal(*shape: int) -> np.ndarray:
            values = np.empty(shape, np.float32)  # NumPy asks for huge pages, which helps every contender
            torch.from_numpy(values).normal_(std=shape[-1] ** -0.5)
            return values

        torch.manual_seed(0)
        self.experts, self.tokens, self.threads = experts, tokens, threads
        self.x = torch.randn(tokens, D_MODEL).bfloat16().float().numpy()  # so that every type routes alike
        self.router, self.wi, self.wo = (
            normal(experts, D_MODEL),
            normal(experts, D_FF, D_MODEL),
            normal(experts, D_MODEL, D_FF),
        )
        best = torch.from_numpy(self.x @ self.router.T).softmax(dim=1).max(dim=1)
        self.gate, self.choice = best.values.numpy(), best.indices.numpy()
        self.order = np.argsort(self.choice, kind="stable")
        self.sorted_x = self.x[self.order]
        self.load = np.bincount(self.choice, minlength=experts)
        self.offsets = np.concatenate([[0], self.load.cumsum()])

    def as_struct(self) -> "ctypes.Array[ctypes.c_int64]":
        """The LayerJob of layer_job.hpp."""
        arrays = (self.x, self.router, self.wi, self.wo, self.sorted_x, self.offsets)
        return (ctypes.c_int64 * 11)(
            self.experts, self.tokens, D_MODEL, D_FF, self.threads, *(a.ctypes.data for a in arrays)
        )

    def combined(self, sorted_y: np.ndarray) -> np.ndarray:
        """The layer's output from the experts'. Peers are not charged for this, nor for the routing."""
        y = np.empty_like(sorted_y)
        y[self.order] = sorted_y * self.gate[self.order, None]
        return y
