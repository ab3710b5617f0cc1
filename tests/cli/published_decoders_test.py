"""Granite, and what we save of each decoder-only family, give the same text and loss here and in transformers."""

import json
import math
import os
import re
import unittest
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from command import SMALL, CommandTest

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
PROMPTS = [
    "The capital of Peru is",
    "def fibonacci(n):",
    "Once upon a time, in a railway yard,",
    "12 + 30 = 42, and 17 + 25 =",
    "Die Hauptstadt von Österreich ist",
    "Привет, как дела?",
    "你好，世界。",
    "مرحبا بالعالم",
    "Emoji 🙂 are",
    "  several   spaces\tand a tab",
    "SELECT name FROM users WHERE",
    "for (int i = 0; i <",
    "Q: What colour is the sky? A:",
    "A mixture of experts is",
    "<|start_of_role|>user<|end_of_role|>Name three fruits.<|end_of_text|><|start_of_role|>assistant<|end_of_role|>",
    "<|start_of_role|>user<|end_of_role|>Say hello.<|end_of_text|><|start_of_role|>assistant<|end_of_role|>",
    "A",
    "Café, naïve, Ångström and São Paulo",
    '{"name": "switch", "experts":',
    "The train was " + "very " * 150,
]


def load(folder):
    return AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


class Decoders(CommandTest):
    def check_text(self, folder, tokenizer, model, prompts, beams=1):
        limits = ["--max-new-tokens", 16, "--beams", beams]
        found = self.result("generate", "--model", folder, *limits, stdin="\n".join(prompts) + "\n")["results"]
        for prompt, ours in zip(prompts, found, strict=True):
            with self.subTest(model=folder, prompt=prompt):
                ids = tokenizer(prompt, return_tensors="pt").input_ids
                self.assertEqual(ours["input_ids"], ids[0].tolist())
                made = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=16, num_beams=beams)
                tokens = made[0, ids.shape[1] :].tolist()
                self.assertEqual(ours["tokens"], tokens)
                before = tokenizer.decode(ids[0])
                after = tokenizer.decode(ids[0].tolist() + [t for t in tokens if t != tokenizer.eos_token_id])
                self.assertEqual(before + ours["text"], after)

    def check_loss(self, folder, tokenizer, model, text, length):
        self.write("scored.txt", text)
        ids = tokenizer(text, return_tensors="pt").input_ids
        with torch.no_grad():
            parts = [part for part in ids.split(length, dim=1) if part.shape[1] > 1]
            sums = [model(part, labels=part).loss.item() * (part.shape[1] - 1) for part in parts]
        ours = self.result("score", "--model", folder, "--text", "scored.txt", "--input-length", length)
        self.assertEqual(ours["labels"], sum(part.shape[1] - 1 for part in parts))
        self.assertAlmostEqual(ours["loss"], sum(sums) / ours["labels"], delta=1e-4)

    def test_granite(self):
        folder = snapshot_download(GRANITE)
        tokenizer, model = load(folder)
        self.check_text(GRANITE, tokenizer, model, PROMPTS)
        self.check_text(GRANITE, tokenizer, model, PROMPTS[:2], beams=3)
        self.check_loss(GRANITE, tokenizer, model, Path(__file__).read_text()[:2500] + "\n", 256)

    def test_granite_learns_pairs(self):
        snapshot_download(GRANITE)
        words = ["train", "yard", "signal", "bridge", "station", "engine", "track", "wagon", "tunnel", "platform"]
        texts = [f"{first} {second}" for first in words for second in words]
        pairs = [{"input": f"Shout: {text}.", "target": f" {text.upper()}!"} for text in texts]
        self.write("pairs.jsonl", "".join(json.dumps(pair) + "\n" for pair in pairs))
        run = self.result(
            "finetune", "--model", GRANITE, "--data", "pairs.jsonl", "--steps", 24, "--batch-size", 4, "--out", "tuned"
        )
        self.assertLess(run["heldout_loss"], run["initial_loss"] / 4)
        tuned = os.fspath(self.folder / "tuned")
        self.check_text(tuned, *load(tuned), ["Shout: river house.", "Shout: yard engine.", *PROMPTS[:3]])

    def test_the_manual_records_logits(self):
        page = (Path(__file__).parents[2] / "docs/capacity.md").read_text()
        lines = re.search("```python\n(.*?)```", page, re.DOTALL)[1]
        tokenizer, model = load(snapshot_download(GRANITE))
        names = {"tokenizer": tokenizer, "model": model, "texts": PROMPTS[:4]}
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(self.folder)
        exec(lines, names)
        found = self.result("capacity", "--logits", "logits.safetensors", "--top-k", 8, "--factors", 1.25)
        is_real = names["batch"].attention_mask.flatten() == 1
        self.assertEqual((found["tokens"], len(found["layers"])), (is_real.sum(), 24))
        slots = math.ceil(1.25 * 8 * found["tokens"] / 32)
        for i, layer in enumerate(found["layers"]):
            requests = names["arrays"][f"layer.{i}"][is_real].topk(8).indices.flatten().bincount()
            self.assertAlmostEqual(
                layer["dropped_share"][0], ((requests - slots).clamp(min=0).sum() / requests.sum()).item()
            )

    def test_what_we_train_of_each_family(self):
        self.output("train", "--text", "text.txt", *SMALL, "--steps", 1, "--vocab-size", 25, "--out", "pieces")
        merges, pieces = ["--vocab-size", 280], ["--tokenizer", "pieces"]
        tokenizers = {"mixtral": pieces, "granitemoe": [], "olmoe": merges, "qwen2_moe": merges, "qwen3_moe": pieces}
        for family, tokenizer_flags in tokenizers.items():
            folder = os.fspath(self.folder / family)
            shape = [*SMALL, "--family", family, "--kv-heads", 2, *tokenizer_flags]
            self.output("train", "--text", "text.txt", *shape, "--steps", 60, "--optimizer", "adamw", "--out", folder)
            tokenizer, model = load(folder)
            self.assertEqual(model.config.model_type, family)
            self.check_text(folder, tokenizer, model, ["the train", "a yard by"])
            self.check_loss(folder, tokenizer, model, "the train leaves a yard by switch at dawn\n", 16)


if __name__ == "__main__":
    unittest.main()
