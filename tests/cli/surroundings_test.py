"""The command under schedulers, closed streams and folders that cannot be written."""

import json
import os
import unittest

from command import HAS_TSAN, SMALL, CommandTest

TRAIN = ["train", "--text", "text.txt", *SMALL, "--steps", 3, "--out", "run"]


def shell(line):
    return ["sh", "-c", line, "sh"]


class Surroundings(CommandTest):
    def test_closed_streams_leave_the_log_alone(self):
        for closed, status in {">&- 2>&-": 0, "<&- >&- 2>&-": 0, "2>&-": 0, ">&-": 1}.items():
            process = self.start(*TRAIN, "--overwrite", launcher=shell(f'"$@" {closed}'))
            self.assertEqual(self.finish(process)[0], status, closed)
            lines = (self.folder / "run/metrics.jsonl").read_text().splitlines()
            self.assertEqual([json.loads(line)["step"] for line in lines], [0, 1, 2, 3, 3])

    @unittest.skipIf(HAS_TSAN, "it writes a file of its own before the program starts")
    def test_a_folder_that_cannot_be_written_is_noticed_before_training(self):
        self.output(*TRAIN)
        endless = ["--text", "text.txt", *SMALL, "--steps", 10**9, "--out"]
        full = shell('ulimit -f 0 && exec "$@"')
        for command, folder in (("train --resume", "run"), ("capacity", "report"), ("sweep", "report")):
            self.refuses(f"{folder}: cannot write to this folder", *command.split(), *endless, folder, launcher=full)

    def test_several_slurm_tasks_without_mpi_are_refused(self):
        job = ["env", "SLURM_JOB_ID=7", "SLURM_NTASKS=2", "SLURM_PROCID=0"]
        step = [*job, "SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=2"]
        self.refuses("Slurm: it started 2 tasks without MPI", *TRAIN, launcher=step)
        self.refuses("Slurm started 2", "sweep", *TRAIN[1:], launcher=step)
        self.refuses("Slurm started 2", "capacity", *TRAIN[1:], launcher=step)
        self.assertFalse((self.folder / "run").exists())
        self.output(*TRAIN, launcher=job)  # the job's script itself
        self.output(*TRAIN, "--overwrite", launcher=[*step, "SLURM_STEP_NUM_TASKS=1"])

    def test_threads_follow_the_affinity_mask(self):
        bench = ["bench", "--experts", 2, "--tokens", 4, "--d-model", 4, "--d-ff", 4]
        one_processor = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        self.assertEqual(self.result(*bench, launcher=one_processor)["threads"], 1)


if __name__ == "__main__":
    unittest.main()
