"""`make test` must build nothing, on any platform."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("machine", "python", "wanted"),
    [("x86_64", "3.13", True), ("x86_64", "3.14", False), ("aarch64", "3.11", False)],
)
def test_atheris_is_installed_only_where_it_has_a_wheel(machine, python, wanted):
    needs = map(Requirement, PROJECT["optional-dependencies"]["dev"])
    (atheris,) = (each for each in needs if each.name == "atheris")
    platform = {"sys_platform": "linux", "platform_machine": machine, "python_version": python}
    assert atheris.marker.evaluate(platform) == wanted
