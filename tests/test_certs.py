"""What certs/README.md says, against a real station."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from broker import Station, connect
from broker.server.datadir import DataDir

CERTS = Path(__file__).parent.parent / "certs"


def shell(command, directory):
    return subprocess.check_output(command, shell=True, cwd=directory, text=True)


def test_the_demonstration():
    output = subprocess.check_output([sys.executable, CERTS / "demo.py"], text=True)
    assert re.findall(r"^  (.*)", output, re.MULTILINE) == [
        "its pin: connected",
        "no pin: refused",
        "both pins: connected",
        "the new pin alone: refused",
        "both pins: connected",
        "the old pin alone: refused",
        "that authority: connected",
        "another authority: refused",
    ]


def test_openssl_finds_the_same_pin(tmp_path):
    pin = DataDir(tmp_path).certificate().pin
    (command,) = re.findall(r"^openssl x509.*", (CERTS / "README.md").read_text(), re.MULTILINE)
    assert shell(command, tmp_path).split()[-1] == pin


@pytest.mark.parametrize("kind", ["ec -pkeyopt ec_paramgen_curve:P-384", "ed25519", "rsa:2048"])
async def test_each_accepted_kind_of_key_works_on_both_engines(tmp_path, kind):
    shell(f"openssl req -x509 -newkey {kind} -nodes -subj /CN=s -keyout key -out cert", tmp_path)
    files = {"cert": tmp_path / "cert", "key": tmp_path / "key"}
    for serving in ("aioquic", "qh3"):
        async with Station(tmp_path / "data", port=0, engine=serving, **files) as station:
            for dialling in ("aioquic", "qh3"):
                async with connect(station.url, engine=dialling, timeout=5) as node:
                    assert len(node.id) == 64
