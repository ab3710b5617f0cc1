"""Published checkpoints, and our own, give the same ids, text and loss here and in transformers."""

import json
import shutil
import unittest

import torch
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer, SwitchTransformersConfig, T5Config

from command import SMALL, CommandTest

PROMPTS = [
    "translate English to German: The house is wonderful.",
    "translate English to French: Where is the nearest station?",
    "translate English to Romanian: I have 3 cats and 12.5 kg of rice.",
    "summarize: The trains were late all week, because snow had blocked the switches in the yard north of the city.",
    "",
    "The <extra_id_0> walks in <extra_id_1> park.",
    "<extra_id_99><extra_id_0>tight<extra_id_5>",
    "Café, naïve, Ångström and São Paulo",
    "cola sentence: He were going to the store.",
    "Привет, как дела?",
    "你好，世界。 translate English to German: hello",
    "مرحبا بالعالم",
    "Emoji 🙂 and ﬁne ligatures, ½ and ①",
    "  several   spaces\tand a tab",
    "question: What colour is the sky? context: The sky is blue.",
    "Answer the question: what is 2 + 2?",
    "stsb sentence1: A man sings. sentence2: A man is singing.",
    "UPPER lower MiXeD, {braces} [brackets] <tags> & ~tildes~",
    "e\u0301 is a combining accent, and ü is not",
    "Write a sentence about a railway: " + "very " * 150 + "long.",
]


class Transformers(CommandTest):
    def check_text(self, name, folder, prompts, beams=1):
        tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
        found = self.result(
            "generate", "--model", name, "--max-new-tokens", 24, "--beams", beams, stdin="\n".join(prompts) + "\n"
        )
        for prompt, ours in zip(prompts, found["results"], strict=True):
            with self.subTest(model=name, prompt=prompt):
                ids = tokenizer(prompt, return_tensors="pt").input_ids
                self.assertEqual(ours["input_ids"], ids[0].tolist())
                tokens = model.generate(ids, max_new_tokens=24, num_beams=beams)[0, 1:].tolist()
                self.assertEqual(ours["tokens"], tokens)
                self.assertEqual(ours["text"], tokenizer.decode([t for t in tokens if t > 1]))

    def check_loss(self, name):
        model, pair = AutoModelForSeq2SeqLM.from_pretrained(self.folder / name), ("the train leaves", "at dawn")
        ids, labels = (torch.tensor([[byte + 3 for byte in text.encode()] + [1]]) for text in pair)
        self.write("one.tsv", "\t".join(pair))
        dropless = [] if model.config.model_type == "t5" else ["--capacity-factor", "dropless"]
        ours = self.result("score", "--model", name, "--tokenizer", "bytes", "--data", "one.tsv", *dropless)
        self.assertAlmostEqual(ours["loss"] / model(input_ids=ids, labels=labels).loss.item(), 1, delta=1e-5)

    def test_published_models(self):
        for name in ("google-t5/t5-small", "google/flan-t5-small"):
            folder = snapshot_download(name, allow_patterns=["*.json", "*.model", "model.safetensors"])
            self.check_text(name, folder, PROMPTS)
            self.check_text(name, folder, PROMPTS[:4], beams=4)

    def test_a_published_models_settings_apply_and_survive_a_copy(self):
        folder = snapshot_download("google-t5/t5-small", allow_patterns=["*.json", "*.model", "model.safetensors"])
        shutil.copytree(folder, self.folder / "old", ignore=shutil.ignore_patterns("generation_config.json"))
        config = json.loads((self.folder / "old/config.json").read_text())
        (self.folder / "old/config.json").unlink()
        self.write("old/config.json", json.dumps(config | config["task_specific_params"]["summarization"]))
        self.output("convert", "--model", "old", "--out", "copy")
        ids = AutoTokenizer.from_pretrained(folder)(PROMPTS[3], return_tensors="pt").input_ids
        expected = AutoModelForSeq2SeqLM.from_pretrained(self.folder / "old").generate(ids)[0, 1:].tolist()
        for name in ("old", "copy"):
            self.assertEqual(self.result("generate", "--model", name, PROMPTS[3])["results"][0]["tokens"], expected)
        copy = AutoModelForSeq2SeqLM.from_pretrained(self.folder / "copy")
        self.assertEqual(copy.generate(ids)[0, 1:].tolist(), expected)
        self.assertEqual(copy.config.task_specific_params, config["task_specific_params"])

    def test_a_finished_run_opens_in_transformers(self):
        self.output("train", "--text", "text.txt", *SMALL, "--steps", 200, "--out", "bytes")
        self.check_loss("bytes")
        self.output("train", "--text", "text.txt", *SMALL, "--steps", 200, "--vocab-size", 25, "--out", "pieces")
        self.check_text("pieces", self.folder / "pieces", ["the <extra_id_0> leaves a yard <extra_id_1>"])

    def test_what_transformers_would_miscompute_it_refuses(self):
        self.output("train", "--text", "text.txt", *SMALL, "--steps", 1, "--top-k", 2, "--out", "top2")
        self.assertEqual(json.loads((self.folder / "top2/config.json").read_text())["model_type"], "switchyard")
        self.assertRaises(ValueError, AutoConfig.from_pretrained, self.folder / "top2")

    def test_an_untied_switch_model_made_by_transformers(self):
        blocks = {
            "num_layers": 2,
            "num_decoder_layers": 2,
            "num_sparse_encoder_layers": 1,
            "num_sparse_decoder_layers": 1,
        }
        config = SwitchTransformersConfig(
            vocab_size=384,
            d_model=16,
            d_ff=32,
            num_heads=2,
            tie_word_embeddings=False,
            decoder_start_token_id=0,
            **blocks,
        )
        AutoModelForSeq2SeqLM.from_config(config).save_pretrained(self.folder / "untied")
        self.check_loss("untied")

    def test_a_t5_with_an_unscaled_head_goes_there_and_back(self):
        config = T5Config(vocab_size=384, d_model=16, d_ff=32, tie_word_embeddings=False, decoder_start_token_id=0)
        AutoModelForSeq2SeqLM.from_config(config).save_pretrained(self.folder / "made")
        self.output("convert", "--model", "made", "--out", "copy")
        self.check_loss("made")
        self.check_loss("copy")


if __name__ == "__main__":
    unittest.main()
