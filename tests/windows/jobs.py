"""podrace's main jobs, as a user starts them on Windows. Each is checked by its result.

`wine.py` runs this file. It needs the extras onnx, tune and unity, and distlib and onnxruntime.
"""

import argparse
import contextlib
import ctypes
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import psutil
import safetensors.numpy
import yaml
from distlib.scripts import ScriptMaker

import podrace
from podrace.native import library

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = Path("Scripts")
TIMEOUT_S = 1200
RANDOM_RETURN = 22
"""What random actions score on CartPole."""
STEPS = 8192
SMALL = "--seed", 1, "--set", "rollout.envs=8", "--set", "rollout.length=64"
PLAYER = f"""\
#!python
import sys
sys.path.insert(0, {str(ROOT)!r})
from standin.cli import main
sys.exit(main(sys.argv[1:], {{"game": "masked", "journal": "journal"}}))
"""


def make_programs():
    """Write the two commands and a stand-in player as .exe files, in the way that pip does."""
    Path("Player.py").write_text(PLAYER, "utf-8")
    maker = ScriptMaker(".", str(SCRIPTS))
    maker.clobber = maker.force = True
    maker.variants = {""}
    maker.make("podrace = podrace.cli.main:main")
    maker.make("podrace-learn = podrace.cli.learn:main")
    maker.target_dir = "build"
    maker.make("Player.py")


@contextlib.contextmanager
def started(program, *arguments, status=0, **variables):
    """Yield a command's process. It must end with `status`, and leave no other process behind."""
    mark = os.urandom(8).hex()
    log = Path("logs", f"{time.time_ns()}-{arguments[0]}.txt")
    with log.open("wb") as output:
        process = subprocess.Popen(
            [SCRIPTS / f"{program}.exe", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | variables | {"PODRACE_JOB": mark},
        )
    try:
        yield process
        assert process.wait(TIMEOUT_S) == status, f"The exit status was {process.returncode}."
        wait_until(lambda: not processes_with(mark), timeout_s=10)
        process.output = log.read_text(errors="replace")
        assert "Traceback" not in process.output
    except BaseException:
        print(log.read_text(errors="replace"))
        raise
    finally:
        for leftover in processes_with(mark):
            with contextlib.suppress(psutil.Error):
                leftover.kill()


def processes_with(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get("PODRACE_JOB") == mark:
                found.append(process)
    return found


def command(*arguments, **variables):
    """Run `podrace`, and return what it printed."""
    with started("podrace", *arguments, **variables) as process:
        process.wait(TIMEOUT_S)
    return process.output


def wait_until(condition, process=None, timeout_s=TIMEOUT_S):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert process is None or process.poll() is None, "The command ended early."
        assert time.monotonic() < deadline, f"Still waiting after {timeout_s} s."
        time.sleep(0.1)


def has_logged(run):
    metrics = run / "metrics.jsonl"
    return metrics.exists() and metrics.stat().st_size > 0


def press_ctrl_c():
    """It goes to every process of this console, as the key does."""
    os.kill(0, signal.CTRL_C_EVENT)


def last_weights(run):
    return safetensors.numpy.load_file(max(run.glob("checkpoints/step-*.safetensors")))


def train_cartpole(name, workers, **variables):
    """Return the run's folder and what it printed, after checking that it has learned."""
    run = Path("runs", name)
    flags = "--steps", STEPS, "--workers", workers, "--run-dir", run
    output = command("train", "CartPole-v1", *SMALL, *flags, **variables)
    summary = podrace.Run(run).summary
    assert (summary["status"], summary["env_steps"]) == ("finished", STEPS)
    assert summary["mean_return"] > 2 * RANDOM_RETURN, summary["mean_return"]
    return run, output


@functools.cache
def train():
    """With no workers and no C compiler, CartPole is learned and the report is written."""
    run, output = train_cartpole("no workers é", workers=0)
    assert "no C compiler" in output
    assert (run / "report.html").exists()
    return run


def workers():
    """Two workers give the same weights as none."""
    run, _ = train_cartpole("two workers", workers=2)
    np.testing.assert_equal(last_weights(run), last_weights(train()))


def resume():
    """Ctrl-C saves a run that has workers, and a resume goes on from that step."""
    run = Path("runs", "interrupted")
    flags = "--steps", 10**9, "--workers", 2, "--run-dir", run
    with started("podrace", "train", "CartPole-v1", *SMALL, *flags, status=130) as process:
        wait_until(lambda: has_logged(run), process)
        press_ctrl_c()
    summary = podrace.Run(run).summary
    assert (summary["status"], summary["restarts"]) == ("interrupted", 0)
    saved = summary["env_steps"]
    assert (run / "checkpoints" / f"step-{saved:012d}.safetensors").exists()

    command("resume", run, "--steps", saved + 1024)
    assert podrace.Run(run).summary["status"] == "finished"
    logged = [row["env_steps"] for row in podrace.Run(run).metrics]
    assert logged == list(range(512, saved + 1024 + 1, 512))


def export():
    """In onnxruntime, the exported model chooses the actions that the policy does."""
    import onnxruntime

    run = train()
    command("export", run)
    observations = np.random.default_rng(0).normal(0, 0.1, (50, 4)).astype(np.float32)
    model = onnxruntime.InferenceSession((run / "policy.onnx").read_bytes())
    (actions,) = model.run(["action"], {"obs": observations})
    policy = podrace.load(run)
    assert actions.tolist() == [policy.act(observation) for observation in observations]
    assert set(actions) == {0, 1}


def learn():
    """`podrace-learn` trains on two players, while another program has an old model open."""
    trainer = {
        "max_steps": 6000,
        "summary_freq": 1000,
        "checkpoint_interval": 1000,
        "keep_checkpoints": 1,
        "hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 0.02},
        "network_settings": {"hidden_units": 32, "num_layers": 1},
        "reward_signals": {"extrinsic": {"gamma": 0.1}},
    }
    Path("trainer.yaml").write_text(yaml.safe_dump({"behaviors": {"Masked": trainer}}))
    run = Path("results", "first")
    flags = "--env", "build", "--num-envs", 2, "--run-id", run.name, "--seed", 1
    with (
        contextlib.ExitStack() as held,
        started("podrace-learn", "trainer.yaml", *flags) as process,
    ):
        wait_until(lambda: any(run.glob("Masked/*.onnx")), process)
        held.enter_context(next(run.glob("Masked/*.onnx")).open("rb"))
    assert podrace.Run(run).summary["status"] == "finished"
    assert len(list(run.glob("Masked/*.onnx"))) == 2  # The newest, and the one that was open.
    assert (run / "Masked.onnx").stat().st_size
    returns = [row["mean_return"] for row in podrace.Run(run).metrics if row.get("mean_return")]
    assert returns[-1] > 1.3 * returns[0], returns
    events = map(json.loads, Path("journal").read_text().splitlines())
    assert [event["status"] for event in events if event["event"] == "end"] == [0, 0]


def tune():
    """`tune` times trials that reach the score, and writes a config."""
    flags = "--target-return", 25, "--workers", 0, "--budget", "8m", "--out", "tuned.yaml"
    output = command("tune", "CartPole-v1", *flags)
    reached_score = [line for line in output.splitlines() if line.endswith(" s")]
    assert len(reached_score) >= 2, output
    assert "failed" not in output, output
    assert yaml.safe_load(Path("tuned.yaml").read_bytes())["stop"]["mean_return"] == 25


def scale():
    """Ctrl-C ends a study, and its trial, which has a worker, saves itself first."""
    study = Path("runs", "study")
    flags = "--vary", "workers=1", "--scores", 10**6, "--steps", 10**9, "--run-dir", study
    with started("podrace", "scale", "CartPole-v1", *flags, status=130) as process:
        wait_until(lambda: any(map(has_logged, study.glob("**/"))), process)
        press_ctrl_c()
    (run,) = filter(has_logged, study.glob("**/"))
    assert podrace.Run(run).summary["status"] == "interrupted"


def kernels():
    """CartPole is learned on the CPU kernels, which ziglang has compiled for Windows."""
    cache = Path("cache with kernels").absolute()
    (cache / "podrace").mkdir(parents=True)
    cached = cache / "podrace" / f"kernels-ppo-{library._fingerprint()}.dll"
    shutil.copy(os.environ["KERNELS_DLL"], cached)
    _, output = train_cartpole("kernels", workers=0, XDG_CACHE_HOME=str(cache))
    assert "without the CPU kernels" not in output, output


JOBS = {job.__name__: job for job in (train, workers, resume, export, learn, tune, scale, kernels)}


def use_own_console():
    """Keep `press_ctrl_c` from the user's terminal, and from this process."""
    kernel32 = ctypes.windll.kernel32
    kernel32.FreeConsole()
    if not kernel32.AllocConsole():
        raise ctypes.WinError()
    kernel32.SetConsoleCtrlHandler(None, False)  # Children would inherit an ignored Ctrl-C.
    signal.signal(signal.SIGINT, lambda *_: None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a new folder to work in")
    parser.add_argument("jobs", nargs="*", help=f"some of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--kernels", required=True, help="ppo.c, compiled as a DLL")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"there is no job {min(unknown)}. Choose from {', '.join(JOBS)}.")
    (arguments.folder / "logs").mkdir(parents=True)
    os.chdir(arguments.folder)
    os.environ["XDG_CACHE_HOME"] = str(Path("cache").absolute())
    os.environ["KERNELS_DLL"] = arguments.kernels
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    use_own_console()
    make_programs()
    failed = []
    for name in arguments.jobs or JOBS:
        try:
            JOBS[name]()
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"{'FAILED' if name in failed else 'passed'}  {name}: {JOBS[name].__doc__}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
