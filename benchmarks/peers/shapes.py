"""The layers and the types that are raced."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    experts: int
    tokens: int
    d_model: int = 768
    d_ff: int = 3072
    top_k: int = 1  # the gates of several choices are renormalised
    gated: bool = False  # gated GELU in the tanh form, and otherwise ReLU

    @property
    def expert_weights(self) -> int:
        return (3 if self.gated else 2) * self.d_model * self.d_ff

    @property
    def operations(self) -> int:
        return 2 * self.expert_weights * self.tokens * self.top_k


SHAPES = {
    "few": Shape(8, 2048),
    "some": Shape(32, 2048),
    "many": Shape(128, 2048),
    "thin": Shape(64, 512),
    "decode": Shape(64, 16),
    "top8": Shape(32, 512, 1024, 512, top_k=8, gated=True),
    "top8-decode": Shape(32, 1, 1024, 512, top_k=8, gated=True),
    "odd": Shape(7, 1531, 1000, 2731),
    "odd-small": Shape(13, 777, 333, 1111),
}
BITS = {"float32": 32, "bfloat16": 16, "int8": 8}
