"""One layer's weights, tokens and routing, shared by all contenders, and its results in float32."""

import ctypes
import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch.nn import functional

from shapes import Shape

Activation = Callable[[torch.Tensor], torch.Tensor]
CLEAR_LEAD = 0.05  # in logits, and more than bfloat16 can blur


def aligned(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An array that starts a cache line. NumPy asks for huge pages, which helps every contender."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def as_bfloat16(values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(aligned(values.shape, np.int16)).view(torch.bfloat16).copy_(torch.from_numpy(values))


def random_weights(*shape: int) -> np.ndarray:
    values = aligned(shape)
    torch.from_numpy(values).normal_(std=shape[-1] ** -0.5)
    return values


def clearly_routed_tokens(shape: Shape, router: np.ndarray) -> np.ndarray:
    """Random tokens that bfloat16 holds exactly, without near ties, so that every type chooses the same experts."""
    x, unclear = aligned((shape.tokens, shape.d_model)), np.arange(shape.tokens)
    while len(unclear):
        x[unclear] = torch.randn(len(unclear), shape.d_model).bfloat16().float().numpy()
        logits = (torch.from_numpy(x[unclear]) @ torch.from_numpy(router).T).topk(shape.top_k + 1).values.numpy()
        unclear = unclear[logits[:, -2] - logits[:, -1] < CLEAR_LEAD]
    return x


class LayerJob:
    def __init__(self, shape: Shape, threads: int) -> None:
        torch.manual_seed(0)
        self.shape, self.threads = shape, threads
        self.router = as_bfloat16(random_weights(shape.experts, shape.d_model)).float().numpy()
        self.x = clearly_routed_tokens(shape, self.router)
        self.wi = random_weights(shape.experts, shape.d_ff, shape.d_model)
        self.wi_linear = random_weights(*self.wi.shape) if shape.gated else None
        self.wo = random_weights(shape.experts, shape.d_model, shape.d_ff)
        self.activation: Activation = partial(functional.gelu, approximate="tanh") if shape.gated else torch.relu

        self.gates, self.choices = (part.numpy() for part in self.route(torch.from_numpy(self.x)))
        self.order = np.argsort(self.choices, axis=None, kind="stable")
        self.sorted_x = np.take(self.x, self.order // shape.top_k, 0, aligned((len(self.order), shape.d_model)))
        self.load = np.bincount(self.choices.ravel(), minlength=shape.experts)
        self.offsets = np.concatenate([[0], self.load.cumsum()])

    def route(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        gates, choices = (x @ torch.from_numpy(self.router).T).softmax(dim=1).topk(self.shape.top_k)
        return gates / gates.sum(dim=1, keepdim=True) if self.shape.top_k > 1 else gates, choices

    def reached(self) -> Iterator[tuple[int, slice]]:
        """The experts that have tokens, each with its rows of `sorted_x`."""
        for e in np.flatnonzero(self.load):
            yield int(e), slice(int(self.offsets[e]), int(self.offsets[e + 1]))

    def as_struct(self) -> "ctypes.Array[ctypes.c_int64]":
        """The LayerJob of layer_job.hpp."""
        s = self.shape
        arrays = (self.x, self.router, self.wi, self.wi_linear, self.wo, self.sorted_x, self.offsets)
        addresses = (0 if array is None else array.ctypes.data for array in arrays)
        return (ctypes.c_int64 * 13)(s.experts, s.tokens, s.d_model, s.d_ff, s.top_k, self.threads, *addresses)

    def combined(self, sorted_y: np.ndarray) -> np.ndarray:
        """The layer's output from the experts'. Peers are not charged for this, nor for the routing."""
        y = np.empty_like(sorted_y)
        y[self.order] = sorted_y
        return (y.reshape(*self.gates.shape, -1) * self.gates[..., None]).sum(axis=1)

    def hidden(self, expert: int, x: torch.Tensor, activation: Activation) -> torch.Tensor:
        hidden = activation(x @ torch.from_numpy(self.wi[expert]).T)
        return hidden if self.wi_linear is None else hidden * (x @ torch.from_numpy(self.wi_linear[expert]).T)

    def reference(self, x: torch.Tensor, activation: Activation) -> torch.Tensor:
        inputs = x[self.order // self.shape.top_k].split(self.load.tolist())
        outputs = [self.hidden(e, inputs[e], activation) @ torch.from_numpy(self.wo[e]).T for e, _ in self.reached()]
        by_token = torch.cat(outputs)[np.argsort(self.order)].view(*self.gates.shape, -1)
        return (by_token * self.route(x)[0][..., None]).sum(dim=1)

    @cached_property
    def y(self) -> np.ndarray:
        return self.reference(torch.from_numpy(self.x), self.activation).numpy()

    @cached_property
    def y_with_silu(self) -> np.ndarray:
        """For a peer whose only gated activation is SwiGLU."""
        return self.reference(torch.from_numpy(self.x), functional.silu).numpy()

    @cached_property
    def dx(self) -> np.ndarray:
        """With x as dy."""
        x = torch.from_numpy(self.x).requires_grad_()
        return torch.autograd.grad(self.reference(x, self.activation), x, x.detach())[0].numpy()
