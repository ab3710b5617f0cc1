"""switchyard generate: a model's own settings, the flags that override them, and streams of prompts."""

import itertools
import json
import os
import select
import shutil
import subprocess
import unittest
from pathlib import Path

from command import IS_SANITIZED, SWITCHYARD, CommandTest

COPY = Path(__file__).parent.parent / "reference/generation/copy"  # a T5 that has learnt "copy:"
GENERATE = ["generate", "--model", "model"]
PROMPT = "copy: red boat"
SETTINGS = {"num_beams": 3, "min_length": 7, "no_repeat_ngram_size": 2, "max_length": 12}
WITH_SETTINGS = "red boat red green red red"  # from transformers


def install_model(folder, file=None, settings=None):
    """A model with `settings` in `file`. With config.json, it has no generation_config.json."""
    model = shutil.copytree(COPY, folder / "model", dirs_exist_ok=True, copy_function=shutil.copyfile)
    if file:
        (model / file).write_text(json.dumps(read(model / file) | settings))
    if file == "config.json":
        (model / "generation_config.json").unlink()


def read(file):
    return json.loads(file.read_text())


def from_file(name, output=""):
    return ["sh", "-c", f'"$@" < {name} {output}', "sh"]


class GenerationSettings(CommandTest):
    def answer(self, *flags):
        status, out, err = self.finish(self.start(*GENERATE, PROMPT, *flags))
        self.assertEqual(status, 0, err)
        return out.strip(), err

    def test_they_apply_from_either_file_and_the_rest_are_named(self):
        for file in ("generation_config.json", "config.json"):
            install_model(self.folder, file, SETTINGS | {"encoder_no_repeat_ngram_size": 3, "top_p": 1.0})
            text, notes = self.answer()
            self.assertEqual(text, WITH_SETTINGS)
            applied, unapplied = notes.splitlines()
            self.assertEqual(json.loads(applied.removeprefix(f"Applied from {file}: ")), SETTINGS)
            self.assertIn('not applied: {"encoder_no_repeat_ngram_size":3}', unapplied)
            result = self.result(*GENERATE, PROMPT)
            self.assertEqual(result["applied_settings"], SETTINGS)
            self.assertEqual(result["unapplied_settings"], {"encoder_no_repeat_ngram_size": 3})

    def test_each_has_a_flag_that_sets_it_and_switches_it_off(self):
        install_model(self.folder)
        red, boat, _ = self.result(*GENERATE, PROMPT)["results"][0]["tokens"]
        for key, value, off in [
            ("max_new_tokens", 1, 64),
            ("min_new_tokens", 5, 0),
            ("repetition_penalty", 0.01, 1),
            ("forced_bos_token_id", boat, None),
            ("suppress_tokens", [boat], None),
            ("begin_suppress_tokens", [red], None),
            ("bad_words_ids", [[red, boat]], None),
        ]:
            with self.subTest(key):
                flag = "--" + key.replace("_", "-")
                install_model(self.folder, "generation_config.json", {key: value})
                text = self.answer()[0]
                self.assertNotEqual(text, "red boat")
                self.assertEqual(self.answer(flag, json.dumps(off)), ("red boat", ""))
                self.assertEqual(self.answer("--ignore-model-settings"), ("red boat", ""))
                self.assertEqual(self.answer("--ignore-model-settings", flag, json.dumps(value))[0], text)

    def test_the_method_that_a_flag_names_wins(self):
        install_model(self.folder)
        hot = self.answer("--temperature", 50, "--top-k", 50, "--seed", 3)[0]
        self.assertNotEqual(hot, self.answer("--temperature", 50, "--seed", 3)[0])
        flags = ["--beams", 3, "--min-new-tokens", 6, "--no-repeat-ngram-size", 2, "--max-new-tokens", 11]
        self.assertEqual(self.answer(*flags, "--length-penalty", 1, "--early-stopping", "false")[0], WITH_SETTINGS)
        install_model(self.folder, "generation_config.json", {"do_sample": True, "temperature": 50})
        self.assertEqual(self.answer("--seed", 3)[0], hot)
        self.assertEqual(self.answer("--greedy")[0], "red boat")
        self.assertEqual(self.answer("--beams", 2)[0], "red boat")
        install_model(self.folder, "generation_config.json", {"num_beams": 4})
        self.assertEqual(self.answer("--temperature", 50, "--top-k", 50, "--seed", 3)[0], hot)
        self.assertEqual(self.answer("--early-stopping", "never")[0], "red boat")

    def test_a_huge_limit_and_floats_are_taken(self):
        install_model(self.folder, "generation_config.json", {"max_length": 100_000, "num_beams": 2.0})
        self.assertEqual(self.answer()[0], "red boat")

    def test_a_flag_without_effect_is_refused_by_name(self):
        install_model(self.folder)
        for flags in [
            ["--capacity", 4],
            ["--capacity-factor", "dropless"],
            ["--length-penalty", 2],
            ["--early-stopping", "true", "--sample"],
            ["--temperature", 2, "--beams", 2],
            ["--greedy", "--top-p", 0.5],
            ["--min-new-tokens", 65],
            ["--jsonl", "--json"],
            ["--suppress-tokens", "5;6"],
        ]:
            self.refuses(flags[0], *GENERATE, PROMPT, *flags)

    def test_copies_keep_them_and_the_further_keys(self):
        further = {"task_specific_params": {"summarization": {"num_beams": 4}}, "prefix": "copy: "}
        install_model(self.folder, "config.json", SETTINGS | further)
        tokenizer = read(self.folder / "model/tokenizer_config.json")
        self.write("model/tokenizer_config.json", json.dumps(tokenizer | {"model_max_length": 512}))
        self.write("copy.tsv", f"{PROMPT}\tred boat\n" * 40)
        self.output("convert", "--model", "model", "--out", "converted")
        self.assertEqual(self.output("generate", "--model", "converted", PROMPT), WITH_SETTINGS + "\n")
        self.output("finetune", "--model", "converted", "--data", "copy.tsv", "--steps", 1, "--out", "tuned")
        for folder in (self.folder / "converted", self.folder / "tuned"):
            self.assertLessEqual(SETTINGS.items(), read(folder / "generation_config.json").items())
            self.assertEqual({key: read(folder / "config.json")[key] for key in further}, further)
            self.assertEqual(read(folder / "tokenizer_config.json")["model_max_length"], 512)


class PromptStreams(CommandTest):
    def setUp(self):
        super().setUp()
        install_model(self.folder)

    def test_cut_answers_are_reported_in_two_lines(self):
        prompts = "first: red boat\n" + f"{PROMPT}\n" * 100
        results = self.result(*GENERATE, "--max-new-tokens", 2, stdin=prompts)["results"]
        self.assertEqual([result["finish_reason"] for result in results], ["stop"] + ["length"] * 100)
        first, last = self.finish(self.start(*GENERATE, "--max-new-tokens", 2), prompts)[2].splitlines()
        self.assertIn("line 2 was cut at the limit of 2 tokens", first)
        self.assertIn("100 of 101", last)

    def test_what_the_tokenizer_cannot_spell_is_reported_once(self):
        flags = [*GENERATE, "--batch-size", 1, "--max-new-tokens", 2]
        notes = self.finish(self.start(*flags), "red মেঘ\n" * 3)[2]
        self.assertEqual(notes.count("of the prompts are unknown"), 1)
        self.assertEqual(self.result(*flags, "red মেঘ")["unknown"]["prompts"]["character_share"], 0.5)
        self.assertEqual(self.result(*flags, PROMPT)["unknown"]["prompts"], {"token_share": 0, "character_share": 0})

    def test_all_line_ends_give_the_same_prompts_in_both_forms_of_json(self):
        prompts = [PROMPT, "", "first: green boat", "", "last: red boat"]
        results = self.result(*GENERATE, stdin="\n".join(prompts))["results"]
        self.assertEqual([result["prompt"] for result in results], prompts)
        for end in ("\n", "\r", "\r\n"):
            lines = self.output(*GENERATE, "--jsonl", stdin="\ufeff" + end.join(prompts) + end).splitlines()
            self.assertEqual([json.loads(line) for line in lines], results)
        self.assertEqual(self.result(*GENERATE)["results"], [])

    def test_a_whole_line_is_answered_while_the_next_is_partial(self):
        for form in ([], ["--jsonl"], ["--json"]):
            process = self.start(*GENERATE, *form)
            self.addCleanup(process.kill)
            for sent, answer in [("copy: red boat\rcopy: gre", "red boat"), ("en boat\r", "green boat")]:
                os.write(process.stdin.fileno(), sent.encode())
                seen = b""
                while not (answer.encode() in seen and seen.endswith(b"\n")):
                    self.assertTrue(select.select([process.stdout], [], [], 120)[0])
                    news = os.read(process.stdout.fileno(), 4096)
                    self.assertTrue(news)
                    seen += news
            status, rest, _ = self.finish(process, "\n")  # the second half of a CR LF
            self.assertEqual(status, 0)
            self.assertNotIn('"prompt"', rest)

    def test_bad_input_loses_no_earlier_answer(self):
        for bad in (b"caf\xe9", b"a\0b", b"red " * 70_000):
            (self.folder / "prompts").write_bytes(b"copy: red boat\n" * 3 + bad + b"\ncopy: red\n")
            status, out, err = self.finish(self.start(*GENERATE, launcher=from_file("prompts")))
            self.assertEqual((status, out), (1, "red boat\n" * 3))
            self.assertIn("line 4", err)
            status, out, _ = self.finish(self.start(*GENERATE, "--json", launcher=from_file("prompts")))
            self.assertEqual((status, len(json.loads(out)["results"])), (1, 3))
            self.assertIn("line 4", json.loads(out)["error"])

    def test_an_endless_input_stops_when_the_output_fails(self):
        full = 'yes "copy: red" | "$@" > /dev/full'
        closed = 'trap "" PIPE; yes "copy: red" | { "$@"; echo $? > status; } | head -c 1; exit $(cat status)'
        for script, form in itertools.product((full, closed), ([], ["--jsonl"], ["--json"])):
            self.refuses("standard output: cannot be written", *GENERATE, *form, launcher=["sh", "-c", script, "sh"])

    def test_a_sample_depends_on_its_repeats_and_on_no_other_prompt(self):
        def samples(prompts, batch_size):
            flags = ["--temperature", 50, "--max-new-tokens", 8, "--batch-size", batch_size]
            results = self.result(*GENERATE, *flags, stdin="\n".join(prompts))["results"]
            return [tuple(result["tokens"]) for result in results if result["prompt"] == PROMPT]

        alone = samples([PROMPT] * 4, 16)
        self.assertEqual(len(set(alone)), 4)
        self.assertEqual(samples(["copy: green", PROMPT] * 4, 3), alone)

    @unittest.skipIf(IS_SANITIZED, "a sanitizer holds freed memory back")
    def test_memory_does_not_grow_with_the_prompts(self):
        def peak_kilobytes(count):
            self.write("prompts", "".join(f"copy: red boat {i}\n" for i in range(count)))
            flags = ["--json", "--sample", "--max-new-tokens", "4", "--threads", "1"]
            with (self.folder / "prompts").open() as prompts:
                process = subprocess.Popen(
                    [SWITCHYARD, *GENERATE, *flags], cwd=self.folder, stdin=prompts, stdout=subprocess.DEVNULL
                )
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = status
            self.assertEqual(status, 0)
            return usage.ru_maxrss

        self.assertLess(peak_kilobytes(20_000) - peak_kilobytes(2_000), 8_000)


if __name__ == "__main__":
    unittest.main()
