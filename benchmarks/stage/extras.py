"""What must be installed, and how to run as if something were not."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks.job import Unavailable
from benchmarks.stage.process import CACHE


def hide_fast_extra() -> None:
    """From here on, this process finds neither qh3 nor uvloop."""
    sys.modules.update(dict.fromkeys(("qh3", "uvloop")))  # type: ignore[arg-type]


def need_modules(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise Unavailable(f"{missing[0]} is missing; run: pip install -e '.[{extra}]'")


def own_environment(name: str, *packages: str) -> Path:
    """The folder of programs of a virtual environment with those packages. It is made once."""
    home, wanted = CACHE / f"environment-{name}", " ".join(packages)
    made = home / "packages.txt"
    if not (made.exists() and made.read_text() == wanted):
        print(f"installing {wanted}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        install = [home / "bin" / "python", "-m", "pip", "install", "--quiet", *packages]
        if subprocess.run(install, stdout=sys.stderr, check=False).returncode:
            raise Unavailable(f"pip could not install {wanted}")
        made.write_text(wanted)
    return home / "bin"


def need_program(name: str, package: str) -> str:
    """Its path. As root on Debian, a missing one is installed."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
    if not shutil.which(name, path=path) and os.geteuid() == 0 and shutil.which("apt-get"):
        print(f"installing {package}", file=sys.stderr)
        quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        for words in (["update"], ["install", "--yes", "--no-install-recommends", package]):
            subprocess.run(["apt-get", "-qq", *words], env=quiet, stdout=sys.stderr, check=False)
    if found := shutil.which(name, path=path):
        return found
    raise Unavailable(f"{name} is missing; run: sudo apt-get install {package}")
