"""Makes, pins and rotates a station's certificate, then uses one from a private authority."""

import asyncio
import re
import subprocess
import tempfile
from pathlib import Path

from broker import Station, Unauthorized, connect
from broker.server.datadir import DataDir


async def dial(station: Station, what: str, options: str) -> None:
    url = f"{station.url.partition('?')[0]}?{options}"
    try:
        async with connect(url):
            print(f"  {what}: connected")
    except Unauthorized:
        print(f"  {what}: refused")


async def pin_and_rotate(directory: Path) -> None:
    datadir = DataDir(directory)
    async with Station(directory, port=0) as station:
        print("The first start made a certificate.")
        old = f"pin={datadir.certificate().pin}"
        await dial(station, "its pin", old)
        await dial(station, "no pin", "")

        print("`station certs rotate` stages the next one.")
        new = f"pin={datadir.stage_certificate().pin}"
        await dial(station, "both pins", f"{old}&{new}")
        await dial(station, "the new pin alone", new)

        print("`station certs promote` and SIGHUP put it to use.")
        datadir.promote_certificate()
        await station.reload_certificate()
        await dial(station, "both pins", f"{old}&{new}")
        await dial(station, "the old pin alone", old)


def make_authority(directory: Path) -> None:
    """Run the README's own commands."""
    readme = Path(__file__).with_name("README.md").read_text()
    (commands,) = re.findall(r"```sh\n(openssl req.*?)```", readme, re.DOTALL)
    directory.mkdir()
    subprocess.run(["sh", "-ec", commands], cwd=directory, check=True, capture_output=True)


async def use_authority(ours: Path, other: Path) -> None:
    print("A private authority signed the station's certificate.")
    cert, key = ours / "station.pem", ours / "station.key"
    async with Station(ours / "data", port=0, cert=cert, key=key) as station:
        await dial(station, "that authority", f"ca={ours / 'ca.pem'}")
        await dial(station, "another authority", f"ca={other / 'ca.pem'}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(pin_and_rotate(Path(scratch, "data")))
        authorities = Path(scratch, "ours"), Path(scratch, "other")
        for authority in authorities:
            make_authority(authority)
        asyncio.run(use_authority(*authorities))
