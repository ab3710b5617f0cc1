"""optimizer_losses.py FILE: the losses of twenty steps of AdamW and of Adafactor on a whole Switch model, by PyTorch.

Weights and tokens come from formulas that tests/training/optimizer_test.cpp repeats, so only the losses are stored.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from transformers.optimization import Adafactor

from model_cases import Model, solve_losses, switch

STEPS, BATCH, LENGTH, VOCAB, BALANCE_WEIGHT = 20, 4, 6, 24, 0.01


class PaperAdafactor(Adafactor):  # type: ignore[misc]
    """Factors a matrix only where both sides are at least 128."""

    @staticmethod
    def _get_options(_group: dict[str, Any], shape: torch.Size) -> tuple[bool, bool]:
        return len(shape) == 2 and min(shape) >= 128, False


def scattered(count: int, start: int) -> torch.Tensor:
    """Values in [0, 1)."""
    return (1000 * torch.arange(start, start + count, dtype=torch.float64).sin()).remainder(1)


def new_model() -> Model:
    sizes = {"d_model": 128, "d_ff": 136, "d_kv": 8, "num_heads": 3}
    model = switch(**sizes, num_decoder_layers=2, num_sparse_decoder_layers=1)
    for name, weight in model.named_parameters():
        values = (2 * scattered(weight.numel(), 1000 * sum(name.encode())) - 1).reshape(weight.shape)
        weight.data = (1 + values / 4 if weight.dim() == 1 else values / weight.shape[1] ** 0.5).float()
    return model


def losses_of(model: Model, optimizer: torch.optim.Optimizer) -> list[float]:
    losses = []
    for step in range(STEPS):
        tokens = (2 + (VOCAB - 2) * scattered(BATCH * LENGTH, 100 * (step % 3))).long().reshape(BATCH, LENGTH)
        found = solve_losses(
            model, {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens.flip(1)}
        )
        for weight in model.parameters():
            weight.grad = torch.zeros_like(weight)  # an idle expert's gradient is zero, not absent
        (found["cross_entropy"] + BALANCE_WEIGHT * found["balance_loss"]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(found["cross_entropy"].item())
    return losses


def adamw(model: Model) -> torch.optim.Optimizer:
    def decays(name: str) -> bool:
        return "layer_norm" not in name and "relative_attention_bias" not in name

    groups = [
        {"params": [w for name, w in model.named_parameters() if decays(name) == wanted], "weight_decay": 0.1 * wanted}
        for wanted in (True, False)
    ]
    return torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.98), eps=1e-8)


if __name__ == "__main__":
    first, second = new_model(), new_model()
    adafactor = PaperAdafactor(second.parameters(), lr=0.01, relative_step=False, scale_parameter=True)
    results = {"adamw": losses_of(first, adamw(first)), "adafactor": losses_of(second, adafactor)}
    Path(sys.argv[1]).write_text(json.dumps(results, indent=2) + "\n")
