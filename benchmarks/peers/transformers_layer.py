"""A peer: the whole layer in transformers, as Switch's block or, when it is gated, as Mixtral's."""

from functools import partial

import numpy as np
import torch
from transformers import MixtralConfig, SwitchTransformersConfig
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock
from transformers.models.switch_transformers.modeling_switch_transformers import SwitchTransformersSparseMLP

from layer_job import LayerJob, aligned, as_bfloat16
from race import Contender, Settings


def tensor(values: np.ndarray, dtype: str) -> torch.Tensor:
    return as_bfloat16(values) if dtype == "bfloat16" else torch.from_numpy(values)


def switch_block(job: LayerJob, dtype: str) -> torch.nn.Module:
    s = job.shape
    config = SwitchTransformersConfig(
        d_model=s.d_model, d_ff=s.d_ff, num_experts=s.experts, expert_capacity=s.tokens, router_jitter_noise=0.0
    )
    with torch.device("meta"):
        block = SwitchTransformersSparseMLP(config)
    weights = {
        f"experts.expert_{e}.{name}.weight": matrix
        for name, values in (("wi", job.wi), ("wo", job.wo))
        for e, matrix in enumerate(tensor(values, dtype))
    }
    block.load_state_dict(weights | {"router.classifier.weight": torch.from_numpy(job.router)}, assign=True)
    return block


def mixtral_block(job: LayerJob, dtype: str, implementation: str) -> torch.nn.Module:
    s = job.shape
    assert job.wi_linear is not None
    config = MixtralConfig(
        hidden_size=s.d_model,
        intermediate_size=s.d_ff,
        num_local_experts=s.experts,
        num_experts_per_tok=s.top_k,
        hidden_act="gelu_pytorch_tanh",
    )
    config._experts_implementation = implementation
    with torch.device("meta"):
        block = MixtralSparseMoeBlock(config)
    both = np.concatenate([job.wi, job.wi_linear], axis=1, out=aligned((s.experts, 2 * s.d_ff, s.d_model)))
    weights = {"gate.weight": job.router, "experts.gate_up_proj": both, "experts.down_proj": job.wo}
    block.load_state_dict({name: tensor(values, dtype) for name, values in weights.items()}, assign=True)
    return block


def contender(job: LayerJob, dtype: str, implementation: str, backward: bool) -> Contender:
    block = (mixtral_block(job, dtype, implementation) if job.shape.gated else switch_block(job, dtype)).eval()
    tokens = tensor(job.x, dtype)[None]
    latest: dict[str, torch.Tensor] = {}

    def infer() -> None:
        with torch.inference_mode():
            latest["result"] = block(tokens)

    def train() -> None:
        x = tokens.detach().requires_grad_()
        block.zero_grad()
        block(x).backward(tokens)
        assert x.grad is not None
        latest["result"] = x.grad

    return Contender(
        train if backward else infer, lambda: latest["result"][0].float().numpy(), job.dx if backward else job.y
    )


def settings(job: LayerJob, dtype: str, backward: bool = False) -> Settings:
    # Without oneDNN's bfloat16 products, PyTorch's backward pass takes plain loops that need minutes.
    if dtype == "int8" or (dtype == "bfloat16" and backward and not torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return {}
    implementations = ["eager"]
    if job.shape.gated:
        # Backward, the eager loop makes a gradient of all experts for each one, which takes seconds.
        implementations = ["grouped_mm"] if backward else ["grouped_mm", "eager"]
        if job.shape.tokens == 1:
            implementations.append("batched_mm")  # which copies an expert for each choice
    return {name: partial(contender, job, dtype, name, backward) for name in implementations}
