"""generation_cases.py FILE COUNT: what transformers 5 generates from folders with random generation settings.

Each line of FILE has a model, the file that holds its settings, the settings, prompts and their tokens.
tests/io/generation_config_test.cpp reads generation/expected.jsonl, which has a COUNT of 120.
"""

import json
import random
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

HERE = Path(__file__).parent
MODELS = ["generation/copy", "cases/generate/t5_beams/model", "cases/generate/beams/model"]
PROMPTS = ["copy: red boat", "first: green boat red", "last: red green boat", "copy: red red boat red boat green"]
END = 1


def generate(folder: Path, prompts: list[list[int]]) -> list[list[int]]:
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    # transformers' cache fails on a Switch model whose decoder is deeper than its encoder.
    return [model.generate(torch.tensor([ids]), use_cache=False)[0, 1:].tolist() for ids in prompts]


def random_prompts(folder: Path, rng: random.Random) -> list[list[int]]:
    if (folder / "spiece.model").exists():
        return list(AutoTokenizer.from_pretrained(folder)(rng.sample(PROMPTS, 2)).input_ids)
    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
    return [[*rng.choices(range(2, vocabulary), k=rng.randint(2, 7)), END] for _ in range(2)]


def random_settings(likely: list[int], rng: random.Random) -> dict[str, Any]:
    """`likely` is a text of the model's, from which the bans are drawn so that they bind."""
    start = rng.randrange(len(likely))
    settings: dict[str, Any] = {rng.choice(["max_length", "max_new_tokens"]): rng.randint(2, 16)}
    chances = {
        "max_length": (0.1, rng.randint(2, 16)),
        "min_length": (0.3, rng.randint(0, 9)),
        "min_new_tokens": (0.2, rng.randint(0, 9)),
        "repetition_penalty": (0.5, rng.choice([0.7, 1.3, 2.5, 10.0])),
        "no_repeat_ngram_size": (0.4, rng.randint(1, 3)),
        "forced_bos_token_id": (0.15, rng.randint(2, 20)),
        "forced_eos_token_id": (0.15, END),
        "bad_words_ids": (0.2, [likely[start : start + rng.randint(1, 3)], [0, likely[0]]]),
    }
    if rng.random() < 0.65:
        settings["num_beams"] = rng.randint(2, 5)
        chances["length_penalty"] = (0.7, rng.choice([-1.0, 0.0, 0.6, 2.0, 3.0]))
        chances["early_stopping"] = (0.8, rng.choice([True, False, "never"]))
    elif rng.random() < 0.2:
        settings |= {"do_sample": True, "top_k": 1, "temperature": 0.7}
    settings |= {key: value for key, (chance, value) in chances.items() if rng.random() < chance}
    if not any(key.startswith("forced") for key in settings) and rng.random() < 0.2:
        settings["suppress_tokens"] = [likely[start]]
    if "forced_eos_token_id" not in settings and rng.random() < 0.15:
        settings["begin_suppress_tokens"] = likely[:2]
    return settings


def generate_with(model: str, file: str, settings: dict[str, Any], prompts: list[list[int]]) -> list[list[int]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(HERE / model, Path(scratch) / "model"))
        values = json.loads((folder / file).read_text()) | settings
        (folder / "generation_config.json").unlink()
        (folder / file).write_text(json.dumps(values))
        return generate(folder, prompts)


def random_case(rng: random.Random) -> dict[str, Any]:
    model, file = rng.choice(MODELS), rng.choice(["config.json", "generation_config.json"])
    prompts = random_prompts(HERE / model, rng)
    (likely,) = generate_with(model, file, {"max_new_tokens": 6}, prompts[:1])
    settings = random_settings(likely, rng)
    tokens = generate_with(model, file, settings, prompts)
    return {"model": model, "file": file, "settings": settings, "prompts": prompts, "tokens": tokens}


if __name__ == "__main__":
    torch.set_num_threads(1)
    cases = [random_case(random.Random(seed)) for seed in range(int(sys.argv[2]))]
    Path(sys.argv[1]).write_text("".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases))
