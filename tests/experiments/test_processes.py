"""Jobs in processes of their own. Where no training is needed, a script that sleeps stands in for it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import sagnet_rp
from sagnet_rp.experiments import launchers
from sagnet_rp.runs.config import run_settings

TRAINING = """
import os, signal, subprocess, sys, time
from pathlib import Path
folder = Path(sys.argv[-1].partition("=")[2]).parent
if (folder / "pids").exists():
    sys.exit((folder / "resumed").touch())
signal.signal(signal.SIGTERM, signal.SIG_IGN)
worker = subprocess.Popen(["sleep", "100"])
(folder / "partial").write_text(f"{os.getpid()} {worker.pid}")
(folder / "partial").rename(folder / "pids")
time.sleep(100)
"""


def eventually(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """From this folder, `python -m sagnet_rp` is the script, and the package's modules are the real ones."""
    package = tmp_path / "cwd/sagnet_rp"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(
        f"__version__ = 0; __path__.append({str(Path(launchers.__file__).parents[1])!r})"
    )
    (package / "__main__.py").write_text(TRAINING)
    monkeypatch.chdir(package.parent)
    monkeypatch.setattr(launchers, "needs_own_process", lambda settings: True)


@pytest.fixture
def job(tiny, tmp_path):
    return sagnet_rp.sweep(tiny, out=tmp_path / "s", seeds=0, targets="art", dry_run=True).jobs[0]


def test_a_killed_sweep_takes_its_job_and_the_jobs_workers_along(stand_in, tmp_path):
    script = "import sys, pathlib, sagnet_rp.experiments.launchers as p; p.start(pathlib.Path(sys.argv[1])).wait()"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path]) as sweep:
        eventually((tmp_path / "pids").exists)
        pids = (tmp_path / "pids").read_text().split()
        assert all(map(alive, pids))
        sweep.kill()
    eventually(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize(
    ("device", "ours"), [("cpu", "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:"), ("cuda:0", "")]
)
def test_a_job_on_a_cpu_starts_with_a_compact_heap(stand_in, job, monkeypatch, device, ours):
    Path("sagnet_rp/__main__.py").write_text("import os; print(os.environ['GLIBC_TUNABLES'], end='')")
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.arena_max=2")
    monkeypatch.setattr(launchers, "pick_device", lambda _: torch.device(device))
    assert [*launchers.run_beside([job], 1)] == [(job, None)]
    assert (job.folder / launchers.LOG).read_text() == f"{ours}glibc.malloc.arena_max=2"


@pytest.fixture
def processes(monkeypatch):
    """The modules that the sweep has started, and their processes."""
    started, tethered = [], launchers._tethered

    def watched(module, *rest):
        started.append((module[0], tethered(module, *rest)))
        return started[-1][1]

    monkeypatch.setattr(launchers, "_tethered", watched)
    return started


def test_jobs_share_a_process_until_one_fails_and_end_as_they_would_alone(tiny, tmp_path, processes):
    methods = [{"method": "wild", "optimizer.lr": 1e30}, "dann", "sagnet_rp", "mixstyle"]
    found = sagnet_rp.sweep("pacs/erm", tiny, methods=methods, seeds=0, targets="art", out=tmp_path / "s")
    assert [*found.failures] == ["wild/art/seed0"] and "error: " in found.failures["wild/art/seed0"]
    assert [module for module, _ in processes] == [launchers.WORKER] * 2
    assert all(process.poll() is not None for _, process in processes)
    for job in found.jobs[1:]:
        assert (job.folder / launchers.LOG).read_text().count("Training into") == 1
        alone = sagnet_rp.train(job.folder / launchers.CONFIG, out=tmp_path / job.name)
        weights = (sagnet_rp.load_model(run).state_dict() for run in (job.folder, alone))
        torch.testing.assert_close(*weights, rtol=0, atol=1e-6)


def test_an_interrupted_sweep_ends_a_shared_process(tiny, tmp_path, monkeypatch, processes):
    record = tmp_path / "erm/art/seed0/run.json"
    interrupting(monkeypatch, record.exists, lambda: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        sagnet_rp.sweep("pacs/erm", tiny, seeds=0, targets="art", out=tmp_path, trainer={"max_steps": 10**6})
    eventually(lambda: subprocess.run(["pgrep", "-g", str(processes[0][1].pid), "-r", "RSD"]).returncode == 1)


@pytest.mark.parametrize(
    ("changes", "alone"),
    [
        ({"algorithm": "sagnet_rp.algorithms.CORAL"}, False),
        ({"algorithm": "mine.py:Loss"}, True),
        ({"layers.mine": {"class": "mine.Noise", "strides": 4}}, True),
        ({"trainer.loggers": ["pytorch_lightning.loggers.WandbLogger"]}, True),
        ({"trainer.callbacks": ["mine.Watch"]}, True),
        ({"trainer.compile": True}, True),
        ({"trainer.devices": 2}, True),
    ],
)
def test_what_may_leave_state_behind_gets_its_own_process(changes, alone):
    assert launchers.needs_own_process(run_settings(["pacs/mixstyle"], changes)) == alone


def interrupting(monkeypatch, when, action):
    """Call `action` once, in place of a pause of the runner's, as soon as `when()` holds."""
    sleep, actions = time.sleep, [action]
    monkeypatch.setattr(
        launchers, "time", type("Time", (), {"sleep": lambda _: actions.pop()() if actions and when() else sleep(0.05)})
    )


@pytest.mark.parametrize("cluster", [None, "local"])
def test_an_interrupted_sweep_ends_its_jobs(stand_in, job, tmp_path, monkeypatch, cluster):
    interrupting(monkeypatch, (job.folder / "pids").exists, lambda: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        next(launchers.run_submitted([job], tmp_path, cluster, {}) if cluster else launchers.run_beside([job], 1))
    eventually(lambda: not any(map(alive, (job.folder / "pids").read_text().split())))


def test_a_job_whose_time_is_up_is_requeued(stand_in, job, tmp_path, monkeypatch):
    def time_up():
        (submitted,) = tmp_path.glob(".submitit/*_submitted.pkl")
        task = subprocess.check_output(["pgrep", "-P", submitted.name.partition("_")[0]])
        os.kill(int(task), signal.SIGUSR2)

    interrupting(monkeypatch, (job.folder / "pids").exists, time_up)
    options = {"timeout_min": 10}  # at ten minutes or less, submitit takes the signal for a timeout whenever it comes
    assert [*launchers.run_submitted([job], tmp_path, "local", options)] == [(job, None)]
    assert (job.folder / "resumed").exists() and not any(map(alive, (job.folder / "pids").read_text().split()))


def test_a_login_node_submits_to_gpus_and_cancels_when_interrupted(sweep, tmp_path, monkeypatch):
    (programs := tmp_path / "bin").mkdir()
    for name, text in {"sbatch": "echo Submitted batch job 77", "scancel": f'echo "$@" > {programs}/cancelled'}.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    (programs / "srun").symlink_to(programs / "sbatch")
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    interrupting(monkeypatch, lambda: True, lambda: signal.default_int_handler(signal.SIGINT, None))
    outcome = sweep("--seeds", 0, "--submitit", "slurm", "--trainer.device", "cuda", "--submit-option", "slurm_qos=x")
    assert outcome.status == 130 and (programs / "cancelled").read_text() == "77\n"
    script = next((tmp_path / "s/.submitit").glob("77_submission.sh")).read_text()
    assert "--array=0-2" in script and "--gpus-per-node=1" in script and "--qos=x" in script
    assert "device: cuda" in (tmp_path / "s/erm/art/seed0/job.yaml").read_text()


def test_through_submitit(sweep, tmp_path):
    flags = ["--seeds", 0, "--targets", "art", "--submitit", "local", "--submit-option", "timeout_min=60", "--json"]
    assert sweep(*flags).json["tables"][0]["rows"][0]["cells"]["art"]["n"] == 1
    assert [*(tmp_path / "s/.submitit").glob("*_result.pkl")]
