"""Writes `broker/sync/twins.pyi`: the types of what the blocking classes follow by themselves."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_type_hints

from broker import sync

STUB = Path(sync.__file__).with_name("twins.pyi")


def stub() -> str:
    body = []
    for name in sync.__all__:
        kind = getattr(sync, name)
        if followed := getattr(kind, "followed", None):
            inner = next(each for base in kind.__orig_bases__ for each in get_args(base))
            body.append(f"class {name}:")
            for member, value in followed.items():
                if isinstance(value, property):
                    result = inspect.formatannotation(get_type_hints(value.fget)["return"])
                    body.append(f"    {member}: Final[{result}]")
                else:
                    target = f"{inner.__module__}.{inner.__name__}.{member}"
                    body.append(f"    {member} = blocking({target})")
    text = "\n".join(body)
    modules = set(re.findall(r"\b((?:broker|station_protocol|collections)[a-z_.]*)\.[A-Z]", text))
    head = ["# Made by `make reference`.", *(f"import {module}" for module in sorted(modules))]
    source = "\n".join(
        [*head, "from typing import Final", "from broker.sync.portal import blocking", text]
    )
    for tidy in (["check", "--select", "I", "--fix"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *tidy, "--quiet", "--stdin-filename", STUB]
        source = subprocess.check_output(ruff, input=source, text=True, cwd=STUB.parents[2])
    return source


if __name__ == "__main__":
    STUB.write_text(stub())
