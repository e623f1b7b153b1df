"""Opens a page in headless Chromium, if that is installed."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --enable-logging=stderr"
)


def open_page(page, *flags):
    """Return the page's DOM once it has loaded, and the lines of its console."""
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [CHROMIUM, *_FLAGS.split(), f"--user-data-dir={profile}"]
        if as_root:
            command.append("--no-sandbox")
        command += [*flags, "--dump-dom", Path(page).resolve().as_uri()]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    # On a slow machine, the browser's own pages complain that their fonts are late.
    lines = [line for line in result.stderr.splitlines() if "chrome://" not in line]
    return result.stdout, [line for line in lines if ":CONSOLE" in line]
