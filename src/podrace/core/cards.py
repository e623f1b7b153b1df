"""Asks NVIDIA's driver about this machine's graphics cards, without starting JAX."""

import shutil
import subprocess


def query_cards(field: str) -> list[str]:
    """Return one of `nvidia-smi`'s fields, such as "name", for each card. It may be empty."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    query = [program, f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.stdout.strip().splitlines()
