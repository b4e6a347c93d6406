"""Nothing hangs or leaks, whatever happens to the process."""

import os
import subprocess
import sys

import pytest

from places import TESTS


def run(scenario, dataset, *launcher):
    script = TESTS / "scenarios.py"
    command = [*launcher, sys.executable, "-W", "ignore", script, scenario, dataset.root]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (result.returncode, result.stderr, result.stdout) == (0, "", "finished\n")


@pytest.mark.parametrize(
    "scenario",
    [
        "few_descriptors",
        "early_breaks",
        "interrupted",
        "interrupted_at_each_line",
        "exit_with_live_iterators",
        "fork_after_use",
        "fork_with_a_live_iterator",
        "fork_while_a_batch_is_held",
        "enormous_image",
        "workers_killed_at_random",
        "killed_trainer",
        "workers_beside_a_running_graph",
        "workers_with_few_descriptors",
    ],
)
def test_scenario(own_dataset, scenario):
    run(scenario, own_dataset)


def test_one_core(dataset):
    run("one_core", dataset, "taskset", "-c", str(min(os.sched_getaffinity(0))))


def test_a_64_mb_dev_shm(dataset):
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*launcher, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user cannot make a mount namespace")
    run("small_shm", dataset, *launcher)
