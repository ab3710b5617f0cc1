"""What the command makes of the data that it is given, and what it says about it."""

import json
import unittest

from command import SMALL, CommandTest

PAIRS = [("the train leaves", "at dawn"), ("a yard", "by the switch"), ("the switch", "leaves")]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


class Data(CommandTest):
    def setUp(self):
        super().setUp()
        self.output("train", "--text", "text.txt", *SMALL, "--steps", 1, "--vocab-size", 25, "--out", "run")

    def score(self, *arguments):
        return self.result("score", "--model", "run", *arguments)

    def test_an_input_over_two_columns_is_refused_or_joined(self):
        self.write("clean.jsonl", json_lines({"input": a, "target": b} for a, b in PAIRS))
        rows = [
            {"id": i, "instruction": a.split()[0], "input": a.partition(" ")[2], "output": b, "score": float("nan")}
            for i, (a, b) in enumerate(PAIRS)
        ]
        self.write("spread.json", json.dumps(rows, indent=2))
        self.refuses('--input-column "instruction,input"', "score", "--model", "run", "--data", "spread.json")
        joined = self.score("--data", "spread.json", "--input-column", "instruction,input")
        self.assertEqual(joined["loss"], self.score("--data", "clean.jsonl")["loss"])
        self.assertEqual(
            [joined[f"{side}_columns"] for side in ("input", "target", "unused")],
            [["instruction", "input"], ["output"], ["id", "score"]],
        )
        alone = self.start("score", "--model", "run", "--data", "spread.json", "--input-column", "input")
        self.assertIn('from "input", and targets from "output". Not used: "id", "instruction"', self.finish(alone)[2])

    def test_text_that_the_tokenizer_cannot_spell_is_scored_but_not_trained_on(self):
        self.write("other.jsonl", json_lines({"input": a, "target": "মেঘ"} for a, _ in PAIRS))
        self.assertEqual(
            self.score("--data", "other.jsonl")["unknown"],
            {"inputs": {"token_share": 0, "character_share": 0}, "targets": {"token_share": 0.5, "character_share": 1}},
        )
        finetune = ["finetune", "--model", "run", "--data", "other.jsonl", "--steps", 1, "--out", "tuned"]
        self.refuses("of the targets are unknown", *finetune)
        self.assertFalse((self.folder / "tuned").exists())
        self.assertTrue(self.result(*finetune, "--allow-unknown")["finished"])

        self.write("other.txt", "the মেঘ\n" * 500)
        capacity = ["capacity", "--text", "other.txt", "--factors", 1]
        for result in (self.score("--text", "other.txt"), self.result(*capacity, "--model", "run")):
            self.assertEqual(result["unknown"]["text"]["character_share"], 0.5)
        for command in ("train", "sweep", "capacity"):
            self.refuses("--allow-unknown", command, "--text", "other.txt", "--tokenizer", "run", "--out", command)


if __name__ == "__main__":
    unittest.main()
