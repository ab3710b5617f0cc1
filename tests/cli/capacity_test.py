"""switchyard capacity, by training and on a trained model."""

import csv
import unittest
from xml.etree import ElementTree

from command import SMALL, CommandTest

STUDY = ["capacity", "--text", "text.txt", *SMALL]


class Capacity(CommandTest):
    def test_the_sweep_learns_and_shows_the_trade_off(self):
        result = self.result(*STUDY, "--batch-tokens", 256, "--steps", 150, "--out", "out")
        runs = result["runs"]
        self.assertEqual([run["capacity_factor"] for run in runs], [1, 1.25, 2, None])
        self.assertEqual([run["capacity"] for run in runs], [64, 80, 128, 256])
        drops = [run["dropped_share"] for run in runs]
        self.assertTrue(drops[0] > drops[1] >= drops[2] >= drops[3] == 0, drops)
        for run in runs:
            self.assertLess(run["heldout_loss"], 0.7 * run["initial_loss"])
            low, high = run["loss_cost_interval"]
            self.assertTrue(low <= run["loss_cost"] <= high)
            self.assertAlmostEqual(run["loss_cost"], run["heldout_loss"] - runs[3]["heldout_loss"])
        within = [run["capacity_factor"] for run in runs if run["loss_cost"] <= 0.01]
        self.assertEqual(result["recommended_factor"], within[0])
        self.assertEqual((result["seeds"], result["trunk_steps"]), (4, 131))
        with open(self.folder / "out/capacity.csv") as file:
            self.assertEqual([float(row["dropped_share"]) for row in csv.DictReader(file)], drops)
        for plot in ("loss", "drops", "expert_load"):
            self.assertIn("dropless", "".join(ElementTree.parse(self.folder / f"out/{plot}.svg").getroot().itertext()))

    def test_it_has_a_text_of_its_own(self):
        self.assertEqual(len(self.result("capacity", *SMALL, "--steps", 1, "--factors", 1)["runs"]), 1)

    def test_it_ends_with_advice_and_says_what_it_measured(self):
        text = self.output(*STUDY, "--steps", 4, "--from-scratch", "--seeds", 1, "--factors", 3.9, "--like", "mesh")
        measured, advice = text.splitlines()[-2:]
        self.assertIn("trained at each factor for 4 steps", measured)
        self.assertRegex(advice, "^Use factor 3.9, .* one measurement")
        self.assertRegex(text, r"batch +down +998 ")

    def test_a_trained_model_is_studied_layer_by_layer(self):
        self.output("train", "--text", "text.txt", *SMALL, "--top-k", 2, "--steps", 20, "--out", "run")
        data = ["--model", "run", "--text", "text.txt", "--input-length", 32, "--examples", 64]
        study = self.result("capacity", *data, "--batch-tokens", 512, "--factors", 0.75, "--like", "tutel")
        self.assertEqual(len(study["layers"]), len(study["uneven"][0]["layer_factors"]))
        self.assertTrue(all(layer["smallest_factor"] >= 1 for layer in study["layers"]))
        self.assertEqual([row["look_ahead"] for row in study["fillings"]], [True] * 3)
        factors = ",".join(map(str, study["uneven"][0]["layer_factors"]))
        scored = self.result("score", *data, "--batch-size", 16, "--layer-factors", factors, "--like", "tutel")
        self.assertAlmostEqual(scored["loss"], study["uneven"][0]["heldout_loss"])
        for name, rows in {"capacity": 1, "layers": len(study["layers"]), "variants": 4}.items():
            with open(self.folder / f"capacity-results/{name}.csv") as file:
                self.assertEqual(len(list(csv.DictReader(file))), rows)
        rerouted = self.result("capacity", *data, "--factors", 1, "--top-k", 1, "--reroute-rounds", 3)
        self.assertNotIn("smallest_factor", rerouted["layers"][0])
        self.assertEqual((rerouted["runs"][0]["dropped_share"], len(rerouted["fillings"])), (0, 2))

    def test_the_seed_decides_the_result_and_the_threads_do_not(self):
        def loss(*more):
            return self.result("capacity", "--text", "text.txt", *SMALL, "--steps", 3, "--factors", 1, *more)["runs"][
                0
            ]["heldout_loss"]

        self.assertEqual(loss("--threads", 1), loss("--threads", 3))
        self.assertNotEqual(loss(), loss("--seed", 1))

    def test_bad_input_is_named(self):
        self.write("empty.txt", "")
        for words, arguments in {
            "absent.txt: there is no such file": ["--text", "absent.txt"],
            "empty.txt: is empty": ["--text", "empty.txt"],
            "experts must be at least 1": ["--experts", 0],
            "above 0, got -1": ["--factors", "1,-1"],
            "above 0, got nan": ["--factors", "nan"],
            "expected a number or 'dropless'": ["--factors", "big"],
            "--steps must be at least 1": ["--steps", 0],
            "1 is given twice": ["--factors", "1,1.0"],
            "--seeds must be at least 1": ["--seeds", 0],
            "--branch-steps must be from 1": ["--steps", 5, "--branch-steps", 6],
            "--max-cost": ["--max-cost", -1],
            "d_model must be at least 1": ["--d-model", -4],
            "threads must be from 1": ["--threads", 0],
            "no Switch layer": ["--blocks", 1],
            "out of memory": ["--d-model", 100_000],
            "text.txt: cannot make this folder": ["--out", "text.txt"],
        }.items():
            self.refuses(words, "capacity", *arguments)


if __name__ == "__main__":
    unittest.main()
