"""The commands as a user runs them."""

import json
import math
import os
import signal
import unittest
from pathlib import Path

from command import HAS_TSAN, IS_SANITIZED, SMALL, CommandTest, wait_for

TRAIN = ["train", "--text", "text.txt", *SMALL]


class Help(CommandTest):
    def test_every_command_has_help_with_examples(self):
        for command in (
            "capacity",
            "sweep",
            "bench",
            "generate",
            "score",
            "info",
            "train",
            "finetune",
            "distill",
            "upcycle",
            "convert",
        ):
            self.assertIn(command, self.output("--help"))
            self.assertIn(f"Examples:\n  switchyard {command}", self.output(command, "--help"))


class Bench(CommandTest):
    def test_it_is_dropless_unless_a_factor_is_given(self):
        layer = ["bench", "--experts", 4, "--tokens", 100, "--d-model", 16, "--d-ff", 32]
        for dtype in ("float32", "bfloat16", "float64", "int8"):
            result = self.result(*layer, "--dtype", dtype)
            self.assertEqual((result["dtype"], result["dropped_share"]), (dtype, 0))
            self.assertGreater(min(result["forward_ms"], result["forward_backward_ms"]), 0)
            self.assertLessEqual(result["forward_ms"], result["forward_in_place_ms"])
        self.assertEqual(self.result(*layer, "--capacity-factor", 0.2)["dropped_share"], 0.8)

    def test_a_whole_model_is_timed(self):
        for name, flags in {"t5": [], "decoder": ["--family", "mixtral"]}.items():
            self.output(*TRAIN, *flags, "--steps", 1, "--out", name)
            bench = ["bench", "--model", name, "--prompt", 20, "--generate", 5, "--batch", 2]
            result = self.result(*bench, "--dtype", "int8")
            self.assertEqual((result["dtype"], result["packed"], result["batch"]), ("int8", True, 2))
            self.assertGreater(min(result["prompt_tokens_per_second"], result["generated_tokens_per_second"]), 0)
            self.assertIn("in float32, not packed", self.output(*bench, "--dtype", "float32", "--no-pack"))
        self.refuses("excludes", *bench, "--experts", 2)
        self.refuses("to generate must be at least 1", "bench", "--model", "t5", "--generate", 0)
        self.refuses("give --experts and --tokens", "bench")

    def test_bad_input_is_named(self):
        self.refuses("experts must be at least 1", "bench", "--experts", 0, "--tokens", 8)
        self.refuses("--tokens must be at least 1", "bench", "--experts", 2, "--tokens", -8)
        self.refuses("out of memory", "bench", "--experts", 1_000_000, "--tokens", 8)
        self.refuses("and the activations need", "bench", "--experts", 2, "--tokens", 10**9, "--d-model", 1)


class Training(CommandTest):
    def test_a_resumed_run_keeps_its_optimizer_and_refuses_another(self):
        own = ["--optimizer", "adamw", "--learning-rate", 0.003, "--weight-decay", 0.1]
        self.output(*TRAIN, *own, "--steps", 2, "--out", "halves")
        again = [*TRAIN, "--steps", 4, "--out", "halves", "--resume"]
        self.refuses("the run began with adamw", *again, "--optimizer", "adafactor")
        self.refuses("learning_rate was 0.003", *again, "--learning-rate", 0.004)
        self.assertEqual(self.result(*again)["loss"], self.result(*TRAIN, *own, "--steps", 4, "--out", "whole")["loss"])
        self.output(*TRAIN, "--schedule", "linear", "--steps", 2, "--out", "linear")
        self.refuses("A linear schedule fixes", *TRAIN, "--steps", 4, "--out", "linear", "--resume")

    def test_a_forgotten_family_is_named_before_the_data_that_it_changes(self):
        self.output(*TRAIN, "--family", "qwen3_moe", "--steps", 1, "--out", "run")
        self.refuses('resume: model/model_type was "qwen3_moe"', *TRAIN, "--out", "run", "--resume")
        again = self.output(*TRAIN, "--family", "qwen3_moe", "--steps", 1, "--out", "run", "--resume")
        self.assertIn("at step 1 already", again)

    def test_doubtful_inputs_get_a_note(self):
        def notes(*arguments):
            return self.finish(self.start(*arguments))[2]

        self.assertRegex(notes(*TRAIN, "--vocab-size", 900, "--steps", 1, "--out", "run"), r"gave \d\d pieces")
        score = ["score", "--model", "run", "--examples", 1]
        self.assertIn("trained with another", notes(*score, "--text", "text.txt", "--tokenizer", "bytes"))
        self.assertNotIn("trained with another", notes(*score, "--text", "text.txt", "--tokenizer", "run"))
        self.assertIn("use --data", notes(*score, "--text", "pairs.tsv"))
        self.assertIn("use --text", notes(*score, "--data", "text.txt"))
        self.assertIn("quotation marks", notes("generate", "--model", "run", "two", "words"))

    def test_a_rate_of_a_hundredth_is_the_papers_schedule(self):
        self.output(*TRAIN, "--learning-rate", 0.01, "--steps", 1, "--out", "run")
        schedule = json.loads((self.folder / "run/checkpoint-1/training.json").read_text())["recipe"]["schedule"]
        self.assertEqual((schedule["decay"], schedule["hold"]), ("inverse-sqrt", 10_000))

    def test_ctrl_c_saves_and_the_resumed_run_is_the_unbroken_one(self):
        train = [*TRAIN, "--vocab-size", 25, "--dtype", "bfloat16", "--eval-every", 1]
        process = self.start(*train, "--out", "broken", "--steps", 100_000)
        log = self.folder / "broken/metrics.jsonl"
        wait_for(lambda: log.exists() and log.stat().st_size > 1000)
        process.stderr.close()  # as when Ctrl-C ends a tee behind it
        process.stderr = None
        process.send_signal(signal.SIGINT)
        status, out, _ = self.finish(process)
        self.assertEqual(status, 130)
        steps = int(out.split()[3].rstrip(",")) + 5
        self.refuses("already holds a run", *train, "--out", "broken")
        self.refuses(
            "vocab_size was 25 and is now 0",
            *TRAIN,
            "--tokenizer",
            "broken",
            *train[-4:],
            "--out",
            "broken",
            "--resume",
        )
        self.assertEqual(self.result(*train, "--out", "broken", "--steps", steps, "--resume")["first_step"], steps - 5)
        self.output(*train, "--out", "unbroken", "--steps", steps)
        self.assertTrue(
            len({(self.folder / run / "model.safetensors").read_bytes() for run in ("broken", "unbroken")}) == 1
        )

    def test_sizes_that_cannot_fit_are_refused_and_cost_no_run(self):
        self.output(*TRAIN, "--steps", 1, "--out", "run")
        for words, arguments in {
            "out of memory: batches of 1000000000000 sequences": ["--batch-size", 10**12],
            "out of memory: batches of 16 sequences, 100000000000 to a step": ["--accumulate", 10**11],
            "too large": ["--accumulate", 9 * 10**18],
            "at most 4096 blocks": ["--blocks", 10**9],
            "at most 1048576 experts in all": ["--blocks", 4000, "--d-ff", 1, "--experts", 1000],
            "the limit is 1e+17": ["--d-ff", 10**17],
        }.items():
            self.refuses(words, "train", "--text", "text.txt", *arguments, "--out", "run", "--overwrite")
        self.assertTrue((self.folder / "run/model.safetensors").exists())

    def test_a_dense_model_is_upcycled_fine_tuned_and_distilled(self):
        self.output(
            "train",
            "--text",
            "text.txt",
            "--d-model",
            32,
            "--dense",
            "--input-length",
            32,
            "--steps",
            60,
            "--out",
            "dense",
        )
        self.output("upcycle", "--model", "dense", "--experts", 4, "--out", "sparse")
        dense, sparse = (self.result("score", "--model", model, "--text", "text.txt") for model in ("dense", "sparse"))
        self.assertAlmostEqual(sparse["loss"] / dense["loss"], 1, delta=0.01)
        self.assertEqual([len(dense["layers"]), len(sparse["layers"])], [0, 2])

        pairs = ["--data", "pairs.tsv", "--steps", 100]
        tuned = self.result("finetune", "--model", "sparse", *pairs, "--target-length", 6, "--out", "tuned")
        self.assertLess(tuned["heldout_loss"], 0.8 * tuned["initial_loss"])
        long_words = sum(len(line.split()[0]) > 5 for line in (self.folder / "pairs.tsv").read_text().splitlines())
        self.assertEqual((tuned["pairs"], tuned["truncated_pairs"]), (200, long_words))
        gentle = self.result("distill", "--teacher", "tuned", *pairs, "--out", "gentle")
        self.assertLess(gentle["heldout_loss"], gentle["initial_loss"])
        self.refuses("the student is dense", "distill", "--teacher", "tuned", *pairs, "--selection-bias", "--out", "x")
        student = self.result("distill", "--teacher", "tuned", *pairs, "--learning-rate", 0.01, "--out", "student")
        self.assertLess(student["heldout_loss"], 0.8 * student["initial_loss"])
        self.assertEqual(student["parameters"], self.result("info", "dense")["parameters"])
        self.refuses("no new weights", "distill", "--teacher", "dense", *pairs, "--new-weights-rate", 0.1, "--out", "x")
        still = self.result("distill", "--teacher", "tuned", *pairs, "--learning-rate", 1e-9, "--out", "still")
        self.assertAlmostEqual(still["heldout_loss"], still["initial_loss"], delta=1e-3)

        again = [*pairs, "--target-length", 6, "--out", "tuned", "--resume"]
        self.output("upcycle", "--model", "dense", "--experts", 4, "--seed", 1, "--out", "other")
        self.refuses("starting_weights was", "finetune", "--model", "other", *again)
        self.refuses("is being read", "finetune", "--model", "tuned", *pairs, "--out", "tuned/.", "--overwrite")
        self.refuses("already holds", "upcycle", "--model", "dense", "--out", "tuned")
        self.output("convert", "--model", "dense", "--out", "tuned", "--overwrite")
        self.assertEqual(self.result("info", "tuned")["parameters"], student["parameters"])


class Inference(CommandTest):
    def setUp(self):
        super().setUp()
        self.output(*TRAIN, "--steps", 60, "--out", "run")

    def test_lines_of_standard_input_are_prompts_however_they_were_saved(self):
        generate = ["generate", "--model", "run", "--max-new-tokens", 12, "--sample"]
        prompts = ["the tr<extra_id_0> leaves", "", "é"]
        texts = [self.result(*generate, prompt)["results"][0]["text"] for prompt in prompts]
        self.assertEqual(self.output(*generate, prompts[0]), texts[0] + "\n")
        expected = "".join(text.replace("\n", "\\n").replace("\r", "\\r") + "\n" for text in texts)
        self.assertEqual(self.output(*generate, stdin="\n".join(prompts) + "\n"), expected)
        self.assertEqual(self.output(*generate, "--batch-size", 2, stdin="\ufeff" + "\r\n".join(prompts)), expected)

    @unittest.skipIf(HAS_TSAN, "its shadow of so many prompts fills the memory before the refusal")
    def test_beams_that_cannot_fit_are_refused(self):
        many = ["generate", "--model", "run", "--beams", 4096, "--batch-size", 10**6]
        self.write("prompts.txt", "\n" * 200_000)
        self.refuses("keys and values", *many, launcher=["sh", "-c", '"$@" < prompts.txt', "sh"])

    def test_an_endless_line_is_refused(self):
        generate = self.start("generate", "--model", "run", launcher=["sh", "-c", 'yes | tr -d "\\n" | "$@"', "sh"])
        self.assertIn("a line exceeds the limit of 16000000 bytes", self.finish(generate)[2])

    def test_dropped_prompt_tokens_are_reported(self):
        generate = ["generate", "--model", "run", "a" * 19]
        self.assertEqual(self.result(*generate)["dropped_tokens"], 0)
        self.assertIn("prompt tokens were dropped", self.finish(self.start(*generate, "--capacity", 1))[2])

    def test_int8_is_saved_and_scores_as_when_converted_on_the_fly(self):
        self.output("convert", "--model", "run", "--dtype", "int8", "--out", "int8")
        full, saved, direct = (
            self.result("score", "--text", "text.txt", "--model", *model)["loss"]
            for model in (["run"], ["int8", "--no-pack"], ["run", "--dtype", "int8", "--no-pack"])
        )
        self.assertEqual(saved, direct)
        self.assertAlmostEqual(saved, full, delta=0.02)
        self.assertEqual(len(list(self.folder.glob("expert_load*.svg"))), 3)
        for model, plain, delta in (("run", full, 1e-4), ("int8", saved, 0.01)):
            packed = self.result("score", "--text", "text.txt", "--model", model, "--pack")["loss"]
            self.assertAlmostEqual(packed, plain, delta=delta)
        self.assertEqual(
            self.result("score", "--text", "text.txt", "--model", "run", "--dtype", "int8")["loss"], packed
        )

    def test_capacity_is_swept_on_a_trained_model(self):
        job = ["--model", "run", "--text", "text.txt", "--input-length", 32, "--group", "sequence", "--examples", 64]
        tight, lifted = self.result("capacity", *job, "--factors", "0.25,dropless")["runs"]
        self.assertGreater(tight["dropped_share"], 0.7)
        self.assertNotAlmostEqual(tight["heldout_loss"], lifted["heldout_loss"], delta=1e-3)
        for run, flags in ((tight, ["--capacity-factor", 0.25]), (lifted, [])):
            self.assertAlmostEqual(run["heldout_loss"], self.result("score", *job, *flags)["loss"], delta=1e-6)

    @unittest.skipIf(IS_SANITIZED, "a sanitizer's own tables exceed the limit")
    def test_a_model_of_twice_the_memory_generates_with_a_data_limit_of_2_gb(self):
        d_model, d_ff = 16, 1 << 16
        matrix_bytes = 4 * d_model * d_ff
        experts = 2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // (4 * matrix_bytes) + 1
        config = json.loads((self.folder / "run/config.json").read_text())
        self.write("run/config.json", json.dumps(config | {"d_ff": d_ff, "num_experts": experts}))

        weights = self.folder / "run/model.safetensors"
        stored = weights.read_bytes()
        shapes = {}
        for name, entry in json.loads(stored[8 : 8 + int.from_bytes(stored[:8], "little")]).items():
            if name.endswith((".wi.weight", ".wo.weight")):
                for e in range(experts if ".expert_0." in name else 1):
                    shapes[name.replace("expert_0", f"expert_{e}")] = [d_ff, d_model][:: 1 if ".wi." in name else -1]
            elif name != "__metadata__":
                shapes[name] = [experts, d_model] if "router" in name else entry["shape"]
        header, size = {}, 0
        for name, shape in shapes.items():
            header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [size, size := size + 4 * math.prod(shape)]}
        text = json.dumps(header).encode()
        weights.write_bytes(len(text).to_bytes(8, "little") + text)
        os.truncate(weights, 8 + len(text) + size)  # a sparse file of zeros

        limited = ["sh", "-c", 'ulimit -d 2000000 && exec "$@"', "sh"]
        result = self.result(
            "generate", "--model", "run", "--max-new-tokens", 5, "--threads", 2, "yard", launcher=limited
        )
        self.assertEqual(result["results"][0]["tokens"], [0] * 5)

    def test_info_counts_the_parameters_in_each_stored_type(self):
        whole = self.result("info", "run")
        self.assertEqual(whole["stored_parameters"], {"float32": whole["parameters"]})
        self.output("convert", "--model", "run", "--dtype", "int4", "--out", "narrow")
        stored = self.result("info", "narrow")["stored_parameters"]
        self.assertEqual(set(stored), {"packed int4", "packed int8", "float32"})
        self.assertEqual(sum(stored.values()), whole["parameters"])
        self.assertNotIn("stored_parameters", self.result("info", "run", "--experts", 9))

    def test_info_sizes_a_family(self):
        self.assertTrue(self.result("info", "--preset", "tiny", "--family", "mixtral")["decoder_only"])

    def test_info_needs_no_weights_and_an_absent_model_says_how_to_get_it(self):
        self.assertEqual(self.result("info", "--preset", "switch-c-2048")["parameters"], 1_571_327_875_360)
        self.refuses("download nobody/nothing", "generate", "--model", "nobody/nothing", "hello")
        self.refuses("switch-base-8", "info", "--preset", "switch-base8")
        self.refuses("--max-tokens", "generate", "--model", "run", "--max-tokens", 3, "hello")


class Ranks(CommandTest):
    def ranks(self, count):
        return [os.environ["MPIEXEC"], "-n", str(count)]

    def test_four_ranks_give_the_one_process_loss(self):
        alone = self.result(*TRAIN, "--steps", 5, "--out", "alone")
        split = self.result(
            *TRAIN,
            "--steps",
            5,
            "--out",
            "split",
            "--expert-parallel",
            2,
            "--model-parallel",
            2,
            launcher=self.ranks(4),
        )
        self.assertAlmostEqual(split["heldout_loss"], alone["heldout_loss"], delta=1e-3)
        distill = ["distill", "--teacher", "split", "--data", "pairs.tsv", "--steps", 3, "--out"]
        self.assertAlmostEqual(
            self.result(*distill, "a", "--expert-parallel", 2, launcher=self.ranks(2))["loss"],
            self.result(*distill, "b")["loss"],
            delta=1e-3,
        )

    def test_an_error_on_one_rank_ends_the_job(self):
        self.output(*TRAIN, "--steps", 1, "--out", "run")
        self.refuses("already holds a run", *TRAIN, "--out", "run", launcher=self.ranks(2))
        self.refuses("mpirun -n 2", *TRAIN, "--out", "other", "--expert-parallel", 2)

    def test_the_launcher_of_another_mpi_is_refused(self):
        self.refuses("started 2 ranks", *TRAIN, "--out", "run", launcher=["env", "PMI_RANK=0", "PMI_SIZE=2"])

    def test_sigusr1_makes_all_ranks_save_and_stop(self):
        process = self.start(
            *TRAIN, "--out", "run", "--steps", 100_000, "--save-every", 100_000, launcher=self.ranks(2)
        )
        log = self.folder / "run/metrics.jsonl"
        wait_for(lambda: log.exists() and log.stat().st_size > 1000)
        process.send_signal(signal.SIGUSR1)
        self.assertIn("Stopped at step", self.finish(process)[1])
        self.assertEqual(len(list(self.folder.glob("run/checkpoint-*"))), 1)

    def test_a_job_resumes_after_a_rank_is_killed(self):
        train = [*TRAIN, "--expert-parallel", 2, "--save-every", 3]
        note_pid = ["sh", "-c", 'echo $$ > "pid.$OMPI_COMM_WORLD_RANK" && exec "$@"', "sh"]
        process = self.start(*train, "--out", "killed", "--steps", 100_000, launcher=self.ranks(2) + note_pid)
        wait_for((self.folder / "killed/config.json").exists)
        os.kill(int((self.folder / "pid.1").read_text()), signal.SIGKILL)
        self.assertNotEqual(self.finish(process)[0], 0)
        steps = max(int(Path(name).name.split("-")[1]) for name in self.folder.glob("killed/checkpoint-*")) + 4
        self.output(*train, "--out", "killed", "--steps", steps, "--resume", launcher=self.ranks(2))
        self.output(*train, "--out", "unbroken", "--steps", steps, launcher=self.ranks(2))
        self.assertTrue(
            len({(self.folder / run / "model.safetensors").read_bytes() for run in ("killed", "unbroken")}) == 1
        )


if __name__ == "__main__":
    unittest.main()
