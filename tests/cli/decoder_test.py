"""Every command on a decoder-only model."""

import json
import os
import unittest

from command import SMALL, CommandTest

NEW = ["train", "--text", "text.txt", *SMALL, "--blocks", 2, "--optimizer", "adamw"]


class DecoderOnly(CommandTest):
    def test_a_family_that_renormalises_its_gates_trains_with_one_choice(self):
        single = [*NEW, "--family", "mixtral", "--top-k", 1, "--steps", 1, "--out", "run"]
        self.refuses("renormalize needs top_k above 1", *single, "--renormalize")
        self.output(*single)
        self.assertEqual(self.result("info", "run")["top_k"], 1)

    def test_a_model_with_a_trained_tokenizer_writes_line_breaks_and_indents(self):
        (self.folder / "code.txt").write_text("if late:\n    wait\n\n" * 3000)
        train = ["train", "--text", "code.txt", *SMALL, "--family", "mixtral", "--steps", 100, "--out", "run"]
        self.refuses("at least 257", *train, "--vocab-size", 40)
        self.output(*train, "--vocab-size", 300)
        answer = self.result("generate", "--model", "run", "--max-new-tokens", 12, "if late")["results"][0]
        self.assertRegex(answer["text"], "^:\n    wait\n\nif late")

    def test_says_when_a_tokenizer_loses_line_breaks(self):
        def notes(*arguments):
            return self.finish(self.start("train", "--text", "text.txt", *SMALL, "--steps", 1, *arguments))[2]

        warning = "does not keep line breaks"
        self.assertIn(warning, notes("--vocab-size", 25, "--out", "pieces"))
        self.assertIn(warning, notes("--family", "mixtral", "--tokenizer", "pieces", "--out", "given"))
        self.assertNotIn(warning, notes("--family", "mixtral", "--vocab-size", 280, "--out", "merges"))
        self.assertNotIn(warning, notes("--out", "bytes"))

    def test_from_training_to_text(self):
        run = self.result(*NEW, "--family", "granitemoe", "--kv-heads", 2, "--steps", 150, "--out", "run")
        self.assertLess(run["heldout_loss"], run["initial_loss"] / 3)
        info = self.result("info", "run")
        self.assertEqual((info["model_type"], info["encoder_blocks"], info["kv_heads"]), ("granitemoe", 0, 2))

        score = ["score", "--text", "text.txt", "--input-length", 32, "--examples", 64, "--model"]
        scored = self.result(*score, "run")
        self.assertEqual(scored["labels"], 64 * 31)
        self.assertEqual([sum(layer["requests"]) for layer in scored["layers"]], [64 * 32 * 2] * 2)
        self.output("convert", "--model", "run", "--dtype", "int8", "--out", "narrow")
        self.assertAlmostEqual(self.result(*score, "narrow", "--pack")["loss"], scored["loss"], delta=0.02)
        int4 = self.result(*score, "run", "--dtype", "int4")["loss"]
        self.assertAlmostEqual(int4, scored["loss"], delta=0.05)
        self.output("convert", "--model", "run", "--dtype", "int4", "--out", "int4")
        self.assertEqual(self.result(*score, "int4")["loss"], int4)
        timed = self.result("bench", "--model", "int4", "--prompt", 8, "--generate", 4)
        self.assertEqual((timed["dtype"], timed["packed"]), ("int4", True))
        self.assertGreater(min(timed["prompt_tokens_per_second"], timed["generated_tokens_per_second"]), 0)
        self.output(
            "finetune", "--model", "int4", "--text", "text.txt", "--steps", 1, "--freeze-experts", "--out", "again"
        )
        self.refuses("exist only packed", *score, "run", "--dtype", "int4", "--no-pack")
        self.refuses("look-ahead", *score, "run", "--priority", "gate")
        self.assertTrue(self.result(*score, "run", "--priority", "gate", "--filling", "look-ahead")["look_ahead"])
        runs = self.result(
            "capacity", "--model", "run", "--text", "text.txt", "--factors", "0.5,dropless", "--examples", 8
        )["runs"]
        self.assertGreater(runs[0]["heldout_loss"], runs[1]["heldout_loss"])

        self.write("pairs.tsv", "input\ttarget\n" + "at\t dawn\nby\t switch\n" * 40)
        self.output(
            "finetune",
            "--model",
            "run",
            "--data",
            "pairs.tsv",
            "--out",
            "tuned",
            "--steps",
            120,
            "--optimizer",
            "adamw",
            "--learning-rate",
            0.01,
            "--freeze-experts",
            "--selection-bias",
        )
        for method in ([], ["--beams", 3], ["--temperature", 0.1]):
            self.assertEqual(self.output("generate", "--model", "tuned", *method, stdin="at\nby\n"), " dawn\n switch\n")
        self.refuses("bos_token_id", "generate", "--model", "tuned", "")
        ids = self.result("generate", "--model", "narrow", "a<|endoftext|>")["results"][0]["input_ids"]
        self.assertEqual(ids, [97, 256])

    def test_every_option_of_the_layer_trains_and_resumes(self):
        options = ["--activation", "swiglu", "--shared-d-ff", 8, "--shared-gate", "--scoring", "sigmoid", "--top-k", 2]
        options += ["--selection-bias", "--expert-groups", 2, "--gate-scale", 2, "--priority", "gate"]
        self.output(*NEW, *options, "--steps", 6, "--out", "whole")
        self.output(*NEW, *options, "--steps", 3, "--out", "halves")
        self.refuses("bias_rate", *NEW, *options, "--steps", 6, "--out", "halves", "--resume", "--bias-rate", 0.1)
        self.output(*NEW, *options, "--steps", 6, "--out", "halves", "--resume")
        whole, halves = ((self.folder / name / "model.safetensors").read_bytes() for name in ("whole", "halves"))
        self.assertEqual(whole, halves)
        self.assertEqual(json.loads((self.folder / "whole/config.json").read_text())["model_type"], "switchyard")
        self.refuses("--selection-bias", *NEW, "--bias-rate", 0.1, "--out", "other")


class Ranks(CommandTest):
    def test_ranks_train_score_and_generate_as_one_process(self):
        def on_each_layout(*arguments, stdin=""):
            yield self.result(*arguments, stdin=stdin)
            for ranks, layout in ((2, ["--expert-parallel", 2]), (4, ["--model-parallel", 2])):
                launcher = [os.environ["MPIEXEC"], "-n", str(ranks)]
                yield self.result(*arguments, *layout, stdin=stdin, launcher=launcher)

        alone, *others = on_each_layout(*NEW, "--family", "qwen2_moe", "--steps", 20, "--out", "run", "--overwrite")
        for other in others:
            self.assertAlmostEqual(other["heldout_loss"], alone["heldout_loss"], delta=1e-3)
        alone, *others = on_each_layout("score", "--model", "run", "--data", "pairs.tsv", "--capacity-factor", 1)
        for other in others:
            self.assertAlmostEqual(other["loss"], alone["loss"], delta=1e-4)
        alone, *others = on_each_layout(
            "generate", "--model", "run", "--sample", "--max-new-tokens", 6, stdin="a\nthe\na\n"
        )
        for other in others:
            self.assertEqual(other["results"], alone["results"])

        study = (
            "capacity",
            "--model",
            "run",
            "--text",
            "text.txt",
            "--factors",
            "1,2",
            "--examples",
            16,
            "--out",
            "study",
        )
        alone, *others = on_each_layout(*study, "--batch-tokens", 128, "--input-length", 32)
        self.assertGreater(alone["runs"][0]["dropped_share"], 0)
        for other in others:
            self.assertEqual(other["layers"], alone["layers"])
            for part in ("runs", "fillings", "uneven"):
                for theirs, own in zip(other[part], alone[part], strict=True):
                    self.assertAlmostEqual(theirs["heldout_loss"], own["heldout_loss"], delta=1e-4)
            self.assertGreater(other["runs"][0]["tokens_per_second"], 0)
            self.assertIsNone(other["runs"][0]["fixed_shape_tokens_per_second"])

    def test_ranks_convert_to_the_same_bytes_and_describe_a_model_once(self):
        self.result(*NEW, "--family", "granitemoe", "--steps", 1, "--out", "run")
        launcher = [os.environ["MPIEXEC"], "-n", "3"]
        for form in (["bfloat16"], ["int8"], ["int8", "--pack"], ["int4"]):
            convert = ("convert", "--model", "run", "--overwrite", "--dtype", *form, "--out")
            self.result(*convert, "alone")
            self.result(*convert, "spread", launcher=launcher)
            for name in ("model.safetensors", "config.json"):
                self.assertEqual(
                    (self.folder / "spread" / name).read_bytes(), (self.folder / "alone" / name).read_bytes()
                )
        self.assertEqual(self.result("info", "run", launcher=launcher), self.result("info", "run", "--ranks", 3))


if __name__ == "__main__":
    unittest.main()
