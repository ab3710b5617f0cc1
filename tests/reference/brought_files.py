"""Writes brought/: adapters with what peft merges them into, and training checkpoints as torch.save writes them."""

import argparse
import collections
import json
import pathlib
import random

import numpy as np
import peft
import torch
from safetensors.torch import save_file
from transformers import AutoModelForSeq2SeqLM

HERE = pathlib.Path(__file__).parent
OUT = HERE / "brought"

# By the name of the model in cases/model that each is for.
ADAPTERS = {
    "t5": {"r": 2, "lora_alpha": 5, "target_modules": ["q", "wo"]},
    "t5_gated_untied": {
        "r": 3,
        "lora_alpha": 4,
        "use_rslora": True,
        "target_modules": ["wi_1", "lm_head", "EncDecAttention.v"],
        "rank_pattern": {"wi_1": 1},
        "alpha_pattern": {r"^encoder\.block.1.layer.1.DenseReluDense.wi_1": 9, "v": 0.5},
        "modules_to_save": ["final_layer_norm"],
    },
    "switch": {"r": 2, "lora_alpha": 3, "target_modules": r".*(expert_1\.wi|classifier|mlp\.wo)"},
}


def write_adapter(name, settings):
    base = AutoModelForSeq2SeqLM.from_pretrained(HERE / "cases/model" / name / "model")
    before = {key: value.clone() for key, value in base.state_dict().items()}
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_2_SEQ_LM", **settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.2)
    folder = OUT / name
    model.save_pretrained(folder, safe_serialization=name != "switch")
    (folder / "README.md").unlink()
    config = json.loads((folder / "adapter_config.json").read_text()) | {"base_model_name_or_path": f"owner/{name}"}
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=1) + "\n")
    after = model.merge_and_unload().state_dict()
    changed = {key: value for key, value in after.items() if not value.equal(before[key])}
    save_file(changed, folder / "merged.safetensors")


class Settings(dict):
    """As Lightning keeps hyper-parameters."""


def write_checkpoints():
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    model.weight.data = torch.arange(6.0).reshape(2, 3)
    rest = {
        "epoch": 3,
        "loss": torch.tensor(0.5),
        "best": float("inf"),
        "optimizer_states": [optimizer.state_dict()],
        "args": argparse.Namespace(rate=1e-3, out=pathlib.PurePosixPath("run"), dtype=torch.bfloat16),
        "hyper_parameters": Settings(name="t5", notes="long " * 1000, tags={"a"}, frozen=frozenset("b")),
        "history": collections.defaultdict(collections.deque, {1: collections.deque([np.float64(0.1)])}),
        "random": (random.Random(0).getrandbits(128), np.arange(3), b"\0\xff", bytearray(2)),
    }
    torch.save({"state_dict": model.state_dict(), **rest}, OUT / "state_dict.bin")
    torch.save({**rest, "model": model.state_dict()}, OUT / "model.bin", pickle_protocol=5)
    torch.save(
        {**rest, "model": {"name": "t5"}, "model_state_dict": model.state_dict()},
        OUT / "model_state_dict.bin",
        _use_new_zipfile_serialization=False,
    )
    torch.save({"epoch": 3, "net": model.state_dict()}, OUT / "other_key.bin")
    torch.save({"epoch": 3, "model": model}, OUT / "whole_model.bin")


if __name__ == "__main__":
    torch.manual_seed(0)
    for name, settings in ADAPTERS.items():
        write_adapter(name, settings)
    write_checkpoints()
