"""A program that follows the manual of a release keeps working.

`names.txt` lists what the last release offered and its manual showed. `library.py` was written for
the first release. Add to both, and adapt neither.
"""

import inspect
import re
from pathlib import Path

import httpx
import typer

import broker
import broker.sync
from broker.cli import app
from tests.processes import Child, StationProcess

HERE = Path(__file__).parent


def library():
    def offered(name, thing):
        yield name
        if inspect.isfunction(thing) or thing is broker.Station:
            for place, each in enumerate(inspect.signature(thing).parameters.values()):
                yield f"{name} {each.name}"
                if each.kind is each.POSITIONAL_OR_KEYWORD:
                    yield f"{name} {each.name} at {place}"
        if inspect.isclass(thing) and name.count(".") < 3:
            for member in (each for each in dir(thing) if each[0] != "_"):
                yield from offered(f"{name}.{member}", getattr(thing, member))

    for module in (broker, broker.sync):
        for name in module.__all__:
            yield from offered(f"{module.__name__}.{name}", getattr(module, name))


def commands(command, words):
    yield words
    yield from (
        f"{words} {flag}" for each in command.params for flag in each.opts if flag[0] == "-"
    )
    if hasattr(command, "list_commands"):
        context = typer.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{words} {name}")


async def doors(station):
    key = {"Authorization": f"Bearer {re.search('//(.*)@', station.owner_url)[1]}"}
    async with httpx.AsyncClient(base_url=station.http_url, headers=key, trust_env=False) as http:
        found = re.findall(r"# TYPE (station_\w+)", (await http.get("/metrics")).text)
        for path, methods in (await http.get("/api/v1/openapi.json")).json()["paths"].items():
            for method, operation in methods.items():
                route = f"{method.upper()} {re.sub('{[^}]*}', '*', path)}"
                asked = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
                found += [route, *(f"{route} {each['name']}" for each in asked)]
    return found


async def offered(data):
    async with broker.Station(data, port=0, http="127.0.0.1:0") as station:
        return {*library(), *commands(app.build(app._listed()), "station"), *await doors(station)}


async def test_every_name_that_the_manual_showed_is_still_there(tmp_path):
    assert set((HERE / "names.txt").read_text().splitlines()) - await offered(tmp_path) == set()


async def test_a_program_for_the_first_release_still_runs(home):
    async with StationProcess(home / "data") as station, Child(HERE / "library.py") as program:
        assert await program.line() == "restart the station"
        await station.kill()
        await station.start()
        assert await program.line() == "done"
