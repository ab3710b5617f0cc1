"""Routing flags do what they say, or are refused."""

import json
import unittest

from command import SMALL, CommandTest

TEXT = ["--text", "text.txt", "--input-length", 32]


class RoutingFlags(CommandTest):
    def setUp(self):
        super().setUp()
        self.output("train", *TEXT, "--d-model", 16, "--dense", "--steps", 60, "--out", "dense")

    def test_a_dense_model_refuses_them_by_name(self):
        for flag in ("--top-k 2", "--capacity 4", "--capacity-factor 1", "--group sequence", "--renormalize"):
            for command in ("score --model dense", "finetune --model dense --out new", "train --dense --out new"):
                self.refuses(flag.split()[0] + ": the model is dense", *command.split(), *TEXT, *flag.split())
        for flag in ("--jitter 0.1", "--expert-dropout 0.1", "--freeze-routers"):
            self.refuses(flag.split()[0], "finetune", "--model", "dense", "--out", "new", *TEXT, *flag.split())
        self.assertFalse((self.folder / "new").exists())

    def test_an_upcycled_model_keeps_its_function_under_other_gates(self):
        self.output("upcycle", "--model", "dense", "--experts", 8, "--out", "sparse")
        tune = ["finetune", *TEXT, "--overwrite", "--out", "tuned", "--steps", 1]
        start = self.result(*tune, "--model", "dense")["initial_loss"]
        loss = self.result("score", "--model", "dense", *TEXT)["loss"]
        for gates in (["--top-k", 3], ["--top-k", 2, "--renormalize"]):
            self.assertAlmostEqual(self.result("score", "--model", "sparse", *TEXT, *gates)["loss"], loss, delta=1e-3)
            self.assertAlmostEqual(self.result(*tune, "--model", "sparse", *gates)["initial_loss"], start, delta=1e-3)
        resumed = self.result(
            "finetune", *TEXT, "--out", "tuned", "--steps", 2, "--model", "sparse", *gates, "--resume"
        )
        self.assertEqual(resumed["first_step"], 1)
        self.assertAlmostEqual(self.result("score", "--model", "tuned", *TEXT)["loss"], loss, delta=0.05)

    def test_upcycling_to_top_2_keeps_the_loss_and_says_who_can_open_it(self):
        upcycle = ("upcycle", "--model", "dense", "--experts", 4, "--overwrite", "--out", "sparse")
        self.assertNotIn("transformers", self.finish(self.start(*upcycle))[2])
        self.assertIn("No class in transformers", self.finish(self.start(*upcycle, "--top-k", 2))[2])
        dense, sparse = (self.result("score", "--model", model, *TEXT) for model in ("dense", "sparse"))
        self.assertAlmostEqual(sparse["loss"], dense["loss"], delta=1e-4)
        for layer in sparse["layers"]:
            self.assertEqual(sum(layer["requests"]), 2 * sum(layer["demand"]))
            self.assertAlmostEqual(layer["busiest_share"], max(layer["requests"]) / sum(layer["requests"]))
        progress = self.finish(self.start("finetune", "--model", "sparse", *TEXT, "--out", "tuned", "--steps", 2))[2]
        self.assertRegex(progress, r"busiest \d\d%")
        self.assertTrue(json.loads((self.folder / "tuned/config.json").read_text())["switchyard"]["upcycled"])
        self.refuses("top_k must be from 1", *upcycle, "--top-k", 5)

    def test_renormalising_is_refused_where_no_scale_keeps_the_function(self):
        self.output("train", "--text", "text.txt", *SMALL, "--steps", 2, "--out", "run")
        tune = ["finetune", "--model", "run", *TEXT, "--out", "tuned", "--steps", 1, "--top-k", 2, "--renormalize"]
        self.refuses("trained with other gates", *tune)
        self.output(*tune, "--gate-scale", 1)

    def test_look_ahead_is_named_in_the_output(self):
        train = ["train", "--text", "text.txt", *SMALL, "--steps", 2, "--top-k", 2]
        self.assertNotIn("look_ahead", self.result(*train, "--out", "causal"))
        self.assertTrue(self.result(*train, "--out", "leaky", "--filling", "look-ahead")["look_ahead"])
        self.assertIn("With look-ahead", self.output("score", "--model", "leaky", *TEXT))


if __name__ == "__main__":
    unittest.main()
