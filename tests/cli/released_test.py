"""What earlier releases stored still opens, and goes on as it would have."""

import json
import os
import shutil
import unittest
from pathlib import Path

from command import CommandTest

VERSION_1 = Path(__file__).parent.parent / "reference/released/version-1"
EXPECTED = json.loads((VERSION_1 / "expected.json").read_text())
RESUME_RUN, RESUME_TOP_2 = (next(key for key in EXPECTED if f"--out {name} " in key) for name in ("run", "top_2"))


class Released(CommandTest):
    def restore(self):
        shutil.rmtree(self.folder)
        shutil.copytree(VERSION_1, self.folder, copy_function=shutil.copyfile)

    def test_each_command_gives_the_loss_that_the_release_gave(self):
        for command, loss in EXPECTED.items():
            with self.subTest(command):
                self.restore()
                as_then = ["--filling", "look-ahead"] if command == RESUME_TOP_2 else []
                if "--model int8" in command:
                    # Integer products round the tokens too. The release widened the weights instead.
                    self.assertAlmostEqual(self.result(*command.split())["loss"], loss, delta=0.01)
                    as_then = ["--dtype", "float32"]
                result = self.result(*command.replace(" --z-weight 0.01", "").split(), *as_then)
                found = result["settings"][0]["heldout_loss"] if "settings" in result else result["loss"]
                self.assertAlmostEqual(found, loss, delta=1e-4)
                self.assertEqual(result.get("first_step", 6), 6)

    def test_a_run_keeps_its_split_through_later_checkpoints(self):
        self.restore()
        self.output(*RESUME_RUN.replace("--steps 9", "--steps 7").split())
        self.assertAlmostEqual(self.result(*RESUME_RUN.split())["loss"], EXPECTED[RESUME_RUN], delta=1e-4)

    def test_a_run_that_looked_ahead_goes_on_causally_and_says_so(self):
        self.restore()
        for steps in ("--steps 7", "--steps 9"):
            status, out, err = self.finish(self.start(*RESUME_TOP_2.replace("--steps 9", steps).split(), "--json"))
            self.assertEqual(status, 0, err)
            self.assertIn("whose decoder looked ahead", err)
            self.assertNotIn("look_ahead", json.loads(out))
            self.assertTrue(json.loads(out)["began_with_look_ahead"])

    def test_foreign_weights_are_refused_with_or_without_the_hard_link(self):
        self.restore()
        model, saved = self.folder / "run/model.safetensors", self.folder / "run/checkpoint-6/model.safetensors"
        foreign = model.read_bytes()[:-4] + bytes(4)
        model.write_bytes(foreign)
        self.refuses("run/model.safetensors: this run did not write it", *RESUME_RUN.split())
        model.unlink()
        os.link(saved, model)
        os.utime(saved.with_name("training.json"), (1e9, 1e9))
        model.write_bytes(foreign)
        self.refuses("model.safetensors: is not as the run saved it", *RESUME_RUN.split())
        self.assertEqual(model.read_bytes(), foreign)


if __name__ == "__main__":
    unittest.main()
