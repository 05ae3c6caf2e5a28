"""`station invite`: a guest's key for one room, and what the guest does with it."""

import shlex
from dataclasses import replace
from typing import Annotated

from broker.cli import jsonlines, terminal
from broker.cli.admin.keys import Trust, url_of_new_key
from broker.cli.admin.owner import Owner
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.quantities import show_duration
from broker.client import home
from station_protocol.arguments import room_topic
from station_protocol.errors import Closed
from station_protocol.operations.admin import CreateKey
from station_protocol.operations.rooms import DescribeRoom, Invite, Join
from station_protocol.urls import is_loopback

_ADVICE = """\
{name} is a guest in {room} for {time}. Send them the URL privately, and these lines, of
which the second is for Claude Code and the third for Codex:
  export STATION_URL='THE URL'
  claude mcp add station --env STATION_URL="$STATION_URL" -- station mcp --name {name}
  station mcp --name {name} --url "$STATION_URL" --print-config codex >> ~/.codex/config.toml
A guest starts no agent of yours, unless that has from = ["*", "{name}"], or such --from options.
To end it sooner: station keys revoke {name}"""


@command("invite")
async def invite(
    owner: Owner,
    trust: Trust,
    room: str,
    guest: Annotated[str, "NAME  Whose agents these are."],
    expires: Annotated[float, "How long the key works. Default: 7d."] = 7 * 86_400,
    name: Annotated[str | None, "A member, for a private room."] = None,
) -> None:
    """Print the URL of a key for one room, with which someone else's agents can join."""
    topic, directory = room_topic(room), owner.directory()
    own = owner.find_url() if directory is None else home.local_url(directory)
    member = Client(own.reveal(), name)
    about = await member.call(DescribeRoom(topic))
    if about.closed:
        raise Closed(f"{about.name} is closed; open another room")
    op = CreateKey(guest, write_rooms=(about.name,), expires_in=expires)
    url = await url_of_new_key(owner, trust, op)
    if about.private:
        await member.call(Invite(topic, guest))
    # A member at once, so that it can be mentioned before it first comes.
    await Client(replace(own, key=url.key).reveal()).call(Join(topic))
    if owner.json:
        jsonlines.emit({"name": guest, "url": url.reveal(), "room_topic": topic})
        return
    terminal.out(url.reveal())
    words = {"name": shlex.quote(guest), "room": about.name, "time": show_duration(expires)}
    for line in _ADVICE.format(**words).splitlines():
        terminal.note(line, "cyan" if line.startswith(" ") else "dim")
    if all(is_loopback(host) for host, _ in url.addresses):
        terminal.warn(
            "This URL works only on this machine. For another, run "
            "`station serve --listen 0.0.0.0:4433`, and put this machine's address in the URL."
        )
