"""switchyard sweep, and switchyard capacity on recorded logits."""

import csv
import signal
import unittest
from xml.etree import ElementTree

from command import CommandTest, wait_for

SWEEP = ["sweep", "--text", "text.txt", "--d-model", 16, "--input-length", 32, "--out", "out"]


class Sweep(CommandTest):
    def test_rows_say_what_a_factor_came_to_and_the_plots_name_them(self):
        grid = ["--experts", "dense,4", "--top-k", "1,2", "--factors", 1.5, "--equal-slots", "--seeds", 2]
        rows = self.result(*SWEEP, *grid, "--steps", 20, "--eval-every", 5)["settings"]
        self.assertEqual([row["capacity_factor"] for row in rows], [None, 1.5, 0.75])
        self.assertEqual([row["capacity"] for row in rows], [None, 192, 192])
        self.assertEqual((rows[1]["group"], rows[1]["rounding"]), ("batch", "up"))
        self.assertGreater(rows[2]["dropped_share"], 0.249)
        with open(self.folder / "out/sweep.csv") as file:
            self.assertEqual([row["setting"] for row in csv.DictReader(file)], [row["setting"] for row in rows])
        with open(self.folder / "out/curves.csv") as file:
            ends = [float(row["heldout_loss"]) for row in csv.DictReader(file) if row["step"] == "20"]
        self.assertAlmostEqual(rows[0]["heldout_loss"], (ends[0] + ends[1]) / 2)
        self.assertAlmostEqual(rows[0]["heldout_loss_deviation"], abs(ends[0] - ends[1]) / 2**0.5)
        for plot in ("loss_by_step", "loss_by_time", "drops", "drops_by_cost", "expert_load"):
            self.assertIn("top-2", "".join(ElementTree.parse(self.folder / f"out/{plot}.svg").getroot().itertext()))
        self.assertIn(" +- ", self.output(*SWEEP, *grid, "--steps", 20, "--eval-every", 5))
        self.assertTrue((self.folder / "out/earlier-1/sweep.csv").exists())

    def test_a_family_is_swept_on_the_next_token(self):
        flags = [*SWEEP, "--family", "mixtral", "--steps", 20]
        dense, sparse = self.result(*flags, "--experts", "dense,4")["settings"]
        self.assertEqual((sparse["top_k"], sparse["capacity"]), (1, 160))  # 1.25 x 16 x 32 / 4
        self.assertLess(dense["parameters"], sparse["parameters"])
        for run in self.folder.glob("out/runs/*/seed-0"):
            self.output("generate", "--model", run, "--max-new-tokens", 2, "the")
        self.assertEqual(
            self.result(*flags, "--experts", "dense")["settings"][0]["heldout_loss"], dense["heldout_loss"]
        )
        rows = self.result(*flags, "--experts", 4, "--top-k", "1,2")["settings"]
        self.assertEqual([row["renormalize"] for row in rows], [False, True])
        self.assertEqual(rows[0]["heldout_loss"], sparse["heldout_loss"])
        self.refuses("cannot resume", *SWEEP, "--steps", 20)

    def test_only_runs_with_several_choices_renormalise_and_they_resume_only_so(self):
        rows = self.result(*SWEEP, "--top-k", "1,2", "--steps", 2, "--renormalize")["settings"]
        self.assertEqual([row["renormalize"] for row in rows], [False, True])
        self.refuses("renormalize was true", *SWEEP, "--top-k", "1,2", "--steps", 2)

    def test_a_selection_bias_is_one_way_to_balance(self):
        rows = self.result(*SWEEP, "--balance-weight", "0.01,bias,0", "--steps", 20)["settings"]
        self.assertEqual(
            [(row["setting"], row["balance_weight"], row["selection_bias"]) for row in rows],
            [("balance 0.01", 0.01, False), ("balance by bias", 0, True), ("balance 0", 0, False)],
        )
        self.assertLess(rows[1]["dropped_share"], rows[2]["dropped_share"])
        self.refuses("expected a number or 'bias'", *SWEEP, "--balance-weight", "loss")

    def test_ctrl_c_saves_and_other_settings_are_refused(self):
        process = self.start(*SWEEP, "--steps", 1_000_000, "--schedule", "constant")
        wait_for(lambda: any(log.stat().st_size > 2000 for log in self.folder.glob("out/runs/*/*/metrics.jsonl")))
        process.send_signal(signal.SIGINT)
        self.assertEqual(self.finish(process)[0], 130)
        self.refuses("cannot be compared at 1", *SWEEP, "--steps", 1, "--schedule", "constant")
        self.refuses("batch_size was 16", *SWEEP, "--batch-size", 4)

    def test_a_widened_sweep_must_be_comparable_before_it_trains(self):
        self.output(*SWEEP, "--experts", "dense", "--steps", 2)
        self.refuses("A linear schedule fixes", *SWEEP, "--experts", "2,dense", "--steps", 3)
        self.refuses("evaluation_examples was", *SWEEP, "--experts", "2,dense", "--steps", 2, "--eval-examples", 16)
        self.assertEqual(len(list(self.folder.glob("out/runs/*"))), 1)

    def test_a_small_held_out_set_is_routed_at_the_capacity_of_training(self):
        rows = self.result(*SWEEP, "--steps", 2, "--batch-size", 100)["settings"]
        self.assertEqual(rows[0]["capacity"], 500)

    def test_bad_lists_are_named_before_anything_is_trained(self):
        for words, arguments in {
            "expected a number or 'dense'": ["--experts", "4,many"],
            "top_k must be from 1 to the number of experts": ["--experts", "4,2", "--top-k", 3],
            "scale must be positive": ["--init-scale", "0.1,0"],
            "balance_weight must be": ["--balance-weight", "0,-1"],
            "--seeds must be at least 1": ["--seeds", 0],
            "renormalize needs": ["--renormalize"],
            "reroute_rounds needs": ["--top-k", 2, "--reroute-rounds", 1],
        }.items():
            self.refuses(words, *SWEEP, *arguments)
            self.assertFalse((self.folder / "out").exists())


if __name__ == "__main__":
    unittest.main()
