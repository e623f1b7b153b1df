"""Sets up Windows Python under Wine, and runs the jobs of `jobs.py` with it.

    python -m tests.windows.wine FOLDER [JOB ...]

It needs Wine, micromamba and GNU ld. FOLDER keeps what was installed, for the next time.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from podrace.native import library

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PYTHON_VERSION = "3.12"
# pip reads dependencies' markers for this system, so it misses colorama, which Windows needs.
OTHER_PACKAGES = "colorama", "distlib", "onnxruntime"
RUNTIME_LIBRARIES = "ucrtbase,msvcp140,msvcp140_1,msvcp140_2,vcruntime140,vcruntime140_1"
RANDOM_BYTES_LIBRARY = """\
LIBRARY bcryptprimitives.dll
EXPORTS
ProcessPrng = advapi32.SystemFunction036
"""


def run(*command):
    subprocess.run([*map(str, command)], stdin=subprocess.DEVNULL, check=True)


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def requirements_of(*extras):
    listed = [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return [line for line in listed if not line.startswith("podrace")]


def install_packages(target, packages):
    run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", target),
        *("--platform", "win_amd64", "--python-version", PYTHON_VERSION, "--only-binary=:all:"),
        *packages,
    )


def install_python(folder):
    """Install Python and podrace's dependencies, and work around what Wine 8 lacks."""
    run(
        *("micromamba", "create", "--yes", "--quiet", "--prefix", folder, "--platform", "win-64"),
        *("--channel", "conda-forge", f"python={PYTHON_VERSION}"),
    )
    shutil.rmtree(folder / "lib", ignore_errors=True)  # Wine would confuse it with Lib.
    (folder / "DLLs" / "_wmi.pyd").unlink()  # The `platform` module does without it.
    dll = folder / "bcryptprimitives.dll"  # Extensions that are written in Rust need it.
    dll.with_suffix(".def").write_text(RANDOM_BYTES_LIBRARY)
    run("ld", "-m", "i386pep", "--shared", "-e", 0, dll.with_suffix(".def"), "-o", dll)
    packages = *PROJECT["dependencies"], *requirements_of("onnx", "tune", "unity"), *OTHER_PACKAGES
    install_packages(folder / "Lib" / "site-packages", packages)


def install_compiler(folder):
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--target",
        folder,
        *requirements_of("kernels"),
    )


def compile_kernels(compiler, built):
    """Compile for Windows with this system's ziglang. Wine 8 cannot run that of Windows.

    It links with Windows' own C library alone, or Zig would first compile all of MinGW's.
    """
    entry_point = built.with_suffix(".c")
    entry_point.write_text("int DllMainCRTStartup(void) { return 1; }\n")
    run(
        *(compiler / "ziglang" / "zig", "cc", "-target", "x86_64-windows-gnu", "-nostdlib"),
        *(*library._FLAGS, *library._target_flags(), "-lkernel32"),
        *(f"-lapi-ms-win-crt-{part}-l1-1-0" for part in ("math", "string", "private")),
        *(entry_point, library.SOURCES / "ppo.c", "-o", built),
    )


def install_wine(folder):
    run("wine", "winecfg", "-v", "win10")


def install_once(folder, install):
    """Begin again if an earlier install did not finish."""
    finished = folder / ".installed"
    if not finished.exists():
        print(f"Installing {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        install(folder)
        finished.touch()


def install_podrace(folder, python):
    """Make a virtual environment with this tree's podrace, as users have one."""
    run_in_wine(
        python, "-m", "venv", "--without-pip", "--system-site-packages", windows_path(folder)
    )
    packages = folder / "Lib" / "site-packages"
    run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps"),
        *("--upgrade", "--target", packages, ROOT),
    )


def run_in_wine(*command):
    """Give the command pipes, because Windows Python cannot use this system's own streams."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", *command], **pipes, cwd=ROOT, errors="replace") as process:
        for line in process.stdout:
            print(line, end="", flush=True)
    if process.returncode:
        sys.exit(process.returncode)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a new folder, or the one from the last time")
    parser.add_argument("jobs", nargs="*", help="names from jobs.py (default: all)")
    arguments = parser.parse_args()
    if missing := [name for name in ("wine", "micromamba", "ld") if not shutil.which(name)]:
        parser.error(f"install these programs first: {', '.join(missing)}")
    folder = arguments.folder.resolve() / "podrace-wine"
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "CC"):
        os.environ.pop(name, None)
    os.environ |= {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"{RUNTIME_LIBRARIES}=n,b;mscoree,mshtml=",
    }
    install_once(folder / "prefix", install_wine)
    install_once(folder / "python", install_python)
    install_once(folder / "compiler", install_compiler)
    install_podrace(folder / "venv", folder / "python" / "python.exe")
    if not arguments.jobs or "kernels" in arguments.jobs:
        compile_kernels(folder / "compiler", folder / "kernels.dll")
    work = folder / "work"
    shutil.rmtree(work, ignore_errors=True)
    run_in_wine(
        folder / "venv" / "Scripts" / "python.exe",
        windows_path(Path(__file__).with_name("jobs.py")),
        *(windows_path(work), *arguments.jobs, "--kernels", windows_path(folder / "kernels.dll")),
    )


if __name__ == "__main__":
    main()
