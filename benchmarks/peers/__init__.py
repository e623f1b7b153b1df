"""The trainers that podrace is compared with, each in a virtual environment of its own.

A peer is run as `peer_python(name) PEERS[name].script '<json>'`. `common.Job` lists the fields of
that JSON. The last line of the script's standard output is the result, a JSON object.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_HERE = Path(__file__).resolve().parent
ENVIRONMENTS = (_HERE.parent / ".peers").resolve()
_CORES = os.cpu_count() or 1
_TORCH = "torch==2.13.0"
_SB3 = ("stable-baselines3==2.9.2", "gymnasium[box2d]==1.4.0", _TORCH)
_BOX2D = ("box2d==2.3.10", "pygame-ce==2.5.9")
_PUFFERLIB = "pufferlib==3.0.0"


@dataclass(frozen=True)
class Peer:
    """A trainer, the script that runs it, and its layouts with the likeliest best first."""

    label: str
    script: Path
    layouts: list[dict[str, Any]]
    requirements: tuple[str, ...]


def _distinct(*layouts: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the layouts without the repeats that a small core count causes."""
    return [layout for index, layout in enumerate(layouts) if layout not in layouts[:index]]


# A power of two, so that the workloads' envs divide evenly among the workers.
_WORKERS = min(1 << (_CORES.bit_length() - 1), 16)
_THREADS = min(_CORES, 8)

PEERS = {
    "rltools": Peer(
        "RLtools",
        _HERE / "run_rltools.py",
        _distinct(
            {"blas": "openblas", "threads": _THREADS},
            {"blas": "mkl", "threads": _THREADS},
            {"blas": "openblas", "threads": 1},
            {"blas": "mkl", "threads": 1},
        ),
        ("rltools[mkl]==2.2.1", "scipy-openblas32==0.3.34.481.8", "gymnasium==1.4.0"),
    ),
    "sb3": Peer(
        "Stable-Baselines3",
        _HERE / "run_sb3.py",
        _distinct(
            {"threads": _THREADS, "subprocesses": False},
            {"threads": 1, "subprocesses": False},
            {"threads": _THREADS, "subprocesses": True},
        ),
        (*_SB3, "ale-py==0.12.1", "opencv-python-headless==4.13.0.92"),
    ),
    "sbx": Peer(
        "SBX",
        _HERE / "run_sb3.py",
        [{}],
        (*_SB3, "sbx-rl==0.28.0", "jax==0.10.2", "mujoco==4.2.0", "imageio"),
    ),
    "pufferlib": Peer(
        "PufferLib",
        _HERE / "run_pufferlib.py",
        _distinct(
            {"workers": 0, "threads": _THREADS},
            {"workers": 0, "threads": 1},
            {"workers": max(_WORKERS // 2, 1), "threads": max(_THREADS // 2, 1)},
        ),
        (_TORCH, "numpy<2", "setuptools<80", "wheel", "Cython", *_BOX2D),
    ),
    "sample_factory": Peer(
        "Sample Factory",
        _HERE / "run_sample_factory.py",
        [
            {"workers": _WORKERS, "threads": 1, "batched": True},
            {"workers": _WORKERS, "threads": 1, "batched": False},
            {"workers": 0, "threads": _THREADS, "batched": True},
        ],
        ("sample-factory==2.1.1", _TORCH, "setuptools<80", *_BOX2D),
    ),
    "rllib": Peer(
        "RLlib",
        _HERE / "run_rllib.py",
        _distinct(
            {"workers": 0, "threads": _THREADS},
            {"workers": _WORKERS, "threads": _THREADS},
            {"workers": 0, "threads": 1},
        ),
        ("ray[rllib]==2.61.0", _TORCH, "pettingzoo==1.28.0", "mpe2==1.2.0", *_BOX2D),
    ),
}

GAME_PEERS = {
    "godot_rl": Peer(
        "godot-rl with Stable-Baselines3",
        _HERE / "run_godot_rl.py",
        [{"threads": 1}],
        ("godot-rl==0.8.2", "stable-baselines3==2.4.0", _TORCH),  # It allows no later SB3.
    ),
}
"""Those that train only in a game engine, and so take no `common.Job`."""


def peer_python(name: str) -> Path:
    """Return the interpreter of a peer's environment, which is installed on first use.

    An interrupted install, or one of other versions, is replaced.
    """
    peer = (PEERS | GAME_PEERS)[name]
    requirements = peer.requirements
    folder = ENVIRONMENTS / name
    python = folder / "bin" / "python"
    marker = folder / "installed.txt"
    wanted = "\n".join(requirements)
    if name == "pufferlib":
        wanted += f"\n{_PUFFERLIB}"
    if python.exists() and marker.exists() and marker.read_text() == wanted:
        return python
    print(f"Installing {peer.label} in {folder}", file=sys.stderr)
    venv.create(folder, clear=True, symlinks=True, with_pip=True)
    _install(python, *requirements)
    if name == "pufferlib":
        _build_pufferlib(python)
    marker.write_text(wanted)
    return python


def _install(python: Path, *arguments: str, env: dict[str, str] | None = None) -> None:
    """Install with pip, compiling .pyc files. Its output is shown only if it fails."""
    command = [str(python), "-m", "pip", "install", "--compile", *arguments]
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")


def _build_pufferlib(python: Path) -> None:
    """Build PufferLib from source for the CPU, without its own C envs. Needs a C++ compiler."""
    with tempfile.TemporaryDirectory() as scratch:
        # With NO_OCEAN, its setup.py reads a name that it never defines.
        Path(scratch, "sitecustomize.py").write_text(
            "import builtins\nbuiltins.c_extension_paths = []\n"
        )
        # It builds CUDA kernels if it finds nvcc, even for a CPU build of PyTorch.
        folders = [folder for folder in os.get_exec_path() if not shutil.which("nvcc", path=folder)]
        path = os.pathsep.join(folders)
        env = {**os.environ, "NO_OCEAN": "1", "PYTHONPATH": scratch, "PATH": path}
        _install(python, "--no-build-isolation", _PUFFERLIB, _TORCH, env=env)
