"""Slips that would lose a file or give a misleading figure are refused, and idle flags are named."""

import signal
import time
import unittest

from command import SMALL, CommandTest, wait_for

TEXT = ["--text", "text.txt", "--input-length", 32]
TRAIN = ["train", "--text", "text.txt", *SMALL, "--eval-examples", 8]


class Mistakes(CommandTest):
    def setUp(self):
        super().setUp()
        self.output(*TRAIN, "--steps", 2, "--out", "run")

    def notes(self, *arguments):
        status, _, err = self.finish(self.start(*arguments))
        self.assertEqual(status, 0, err)
        return err

    def test_a_plot_replaces_only_a_plot(self):
        score = ["score", "--model", "run", "--data", "pairs.tsv", "--examples", 4, "--plot"]
        self.write("logo.svg", '<svg xmlns="http://www.w3.org/2000/svg"/>')
        for name in ("pairs.tsv", "logo.svg", "run/config.json"):
            before = (self.folder / name).read_bytes()
            self.refuses("will not be replaced", *score, name)
            self.assertEqual((self.folder / name).read_bytes(), before)
        self.output(*score, "load.svg")
        self.output(*score, "load.svg")

    def test_overwriting_spares_every_input(self):
        convert = ["convert", "--dtype", "int8", "--overwrite", "--model"]
        self.refuses("being read", *convert, "run", "--out", "run/checkpoint-2")
        self.refuses("being read", *convert, "run/checkpoint-2", "--out", "run")
        self.output("convert", "--model", "run", "--out", "plain")
        (self.folder / "linked").mkdir()
        for file in (self.folder / "plain").iterdir():
            (self.folder / "linked" / file.name).symlink_to(file)
        self.refuses("being read", *convert, "linked", "--out", "plain")
        (self.folder / "new").mkdir()
        self.write("new/metrics.jsonl", '{"input": "a", "target": "b"}\n' * 4)
        tune = ["finetune", "--model", "run", "--steps", 1, "--out", "new", "--overwrite", "--data"]
        self.refuses("being read", *tune, "new/metrics.jsonl")
        (self.folder / "new/metrics.jsonl").rename(self.folder / "new/pairs.jsonl")
        self.output(*tune, "new/pairs.jsonl")

    def test_a_signal_that_comes_twice_at_once_still_saves(self):
        process = self.start(*TRAIN, "--batch-size", 1024, "--steps", 10**6, "--threads", 1, "--out", "long")
        log = self.folder / "long/metrics.jsonl"
        wait_for(lambda: log.exists() and log.stat().st_size > 0)
        for _ in range(3):
            process.send_signal(signal.SIGTERM)
            time.sleep(0.002)
        self.assertEqual(self.finish(process)[0], 128 + signal.SIGTERM)
        self.assertEqual(len(list(self.folder.glob("long/checkpoint-*"))), 1)

    def test_a_new_folder_is_checked_as_it_is_written(self):
        self.output(*TRAIN, "--family", "mixtral", "--steps", 1, "--out", "decoder")
        self.refuses("its EOS is id 256", "convert", "--model", "run", "--tokenizer", "decoder", "--out", "bad")
        self.assertFalse((self.folder / "bad").exists())
        self.assertIn("with another", self.notes("convert", "--model", "decoder", "--tokenizer", "run", "--out", "odd"))
        self.output(*TRAIN[:3], "--d-model", 16, "--dense", "--steps", 1, "--out", "dense")
        self.output("convert", "--model", "dense", "--dtype", "int8", "--out", "narrow")
        self.assertIn("transformers cannot read int8", self.notes("upcycle", "--model", "narrow", "--out", "up"))

    def test_an_end_token_that_cannot_come_is_named(self):
        self.output("train", *TEXT, "--d-model", 16, "--family", "mixtral", "--steps", 1, "--out", "decoder")
        generate = ["generate", "--model", "decoder", "--max-new-tokens", 2, "the"]
        self.assertNotIn("outside the vocabulary", self.notes(*generate))
        self.write("decoder/generation_config.json", '{"eos_token_id": 9999}')
        self.assertIn("outside the vocabulary", self.notes(*generate))

    def test_a_report_stays_out_of_a_runs_folder(self):
        self.refuses("holds a run", "capacity", "--model", "run", *TEXT, "--out", "run")
        self.refuses("holds a run", "sweep", *TEXT, "--steps", 1, "--out", "run")
        self.assertEqual(self.result(*TRAIN, "--steps", 3, "--out", "run", "--resume")["first_step"], 2)

    def test_held_out_losses_stay_comparable(self):
        resumed = [*TRAIN[:-1], 4, "--steps", 3, "--out", "run", "--resume"]
        self.refuses("Give --eval-examples 8", *resumed)
        self.refuses("give it once", "train", "--text", "text.txt", "./text.txt", *SMALL, "--out", "twice")
        self.write("repeats.tsv", "a yard\tdray a\nby dawn\tnwad yb\na yard\tdray a\n")
        tuned = self.result("finetune", "--model", "run", "--data", "repeats.tsv", "--steps", 1, "--out", "tuned")
        self.assertEqual(tuned["repeated_pairs"], 1)
        self.write("twice.tsv", "".join(f"{n} yards\tsdray {n}\n" for n in range(40)) * 2)
        twice = self.start("finetune", "--model", "run", "--data", "twice.tsv", "--steps", 1, "--out", "tuned2")
        self.assertIn("on 76 examples, with 2 held out", self.finish(twice)[2])

    def test_capacity_says_when_the_text_is_its_own(self):
        study = ["capacity", "--model", "run", "--examples", 4, "--factors", 1]
        self.assertIn("own C++ headers", self.result(*study)["measured"])
        self.assertNotIn("headers", self.result(*study, *TEXT)["measured"])

    def test_flags_without_effect_are_named(self):
        self.refuses("--jitter is for training", "capacity", "--model", "run", *TEXT, "--jitter", 0.5)
        sweep = ["sweep", *TEXT, "--out", "out", "--selection-bias"]
        self.refuses("could not be told from 0", *sweep, "--balance-weight", "bias,0")
        score = ["score", "--model", "run", *TEXT, "--examples", 4, "--reroute-rounds", 2]
        self.assertIn("--reroute-rounds does not change", self.notes(*score))
        self.assertNotIn("does not change", self.notes(*score, "--capacity-factor", 1))
        distill = ["distill", "--teacher", "run", *TEXT, "--steps", 1, "--learning-rate", 0.01, "--new-weights-rate"]
        self.assertIn("not above the learning rate", self.notes(*distill, 0.001, "--out", "slow"))
        self.assertNotIn("not above", self.notes(*distill, 0.02, "--out", "fast"))

    def test_one_choice_on_a_model_that_renormalises_names_the_way_out(self):
        self.output(*TRAIN, "--family", "mixtral", "--top-k", 2, "--steps", 1, "--out", "mixtral")
        score = ["score", "--model", "mixtral", *TEXT, "--examples", 4, "--top-k", 1]
        self.refuses("--renormalize=false", *score)
        layer = self.result(*score, "--renormalize=false")["layers"][0]
        self.assertEqual(layer["requests"], layer["demand"])


if __name__ == "__main__":
    unittest.main()
