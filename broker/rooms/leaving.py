"""The ways out of a room: leaving, removal and closing."""

from broker.rooms import admission, lanes, rings
from broker.rooms.desk import Turn
from broker.rooms.log import Log
from broker.rooms.membership import participant
from broker.store.rooms import members
from broker.store.rooms.members import INVITED, LEFT, MEMBER, REMOVED
from station_protocol.arguments import room_topic
from station_protocol.errors import Forbidden, InvalidRequest, NotFound
from station_protocol.names import fold
from station_protocol.operations import rooms as ops
from station_protocol.participants import Author
from station_protocol.topics import LOBBY


def leave(turn: Turn, op: ops.Leave) -> None:
    log = admission.existing(turn, op.room)
    standing = members.seat(turn.tx, log.room.id, turn.me.id).standing
    if standing == MEMBER:
        _put_out(turn, log, turn.me, LEFT, f"{turn.me.name} left")
    elif standing == INVITED:
        log.seat(turn.me, LEFT, turn.now)
    elif standing is None:
        admission.check_visible(log.room, standing)


def remove(turn: Turn, op: ops.Remove) -> None:
    log = _as_keeper(turn, op.room, "remove members of")
    # A member whose name was released since is still known by it here.
    namesakes = members.with_handles(turn.tx, log.room.id, [fold(op.who)])
    who = namesakes[0][1] if len(namesakes) == 1 else participant(turn, op.who)
    if who.id == turn.me.id:
        raise InvalidRequest("you cannot remove yourself; leave the room instead")
    standing = members.seat(turn.tx, log.room.id, who.id).standing
    was_rung = rings.void(turn, log.room.topic, who)
    if standing == MEMBER:
        _put_out(turn, log, who, REMOVED, f"{turn.me.name} removed {who.name}")
    elif standing is None and not was_rung:
        raise NotFound(f"{who.name} is not in {log.room.topic}; members() lists who is")
    else:
        log.seat(who, REMOVED, turn.now)


def close(turn: Turn, op: ops.CloseRoom) -> None:
    log = _as_keeper(turn, op.room, "close")
    if not log.room.closed:
        lanes.release_all(turn, log)
        log.record("note", "room_closed", turn.me, f"{turn.me.name} closed the room", turn.now)
        log.room.closed = 1


def _as_keeper(turn: Turn, room: str, deed: str) -> Log:
    if room_topic(room) == LOBBY:
        raise Forbidden(f"nobody may {deed} the lobby")
    log, _ = admission.enter(turn, room)
    if turn.me.id != log.room.opener and turn.me.kind != "human":
        raise Forbidden(f"only its opener or a human member may {deed} {log.room.topic}")
    return log


def _put_out(turn: Turn, log: Log, who: Author, standing: str, summary: str) -> None:
    lanes.release_held(turn, log, who)
    # The note comes first, so that it is the last entry which the leaver receives.
    if admission.keeps_notes(log):
        log.record("note", "participant_left", turn.me, summary, turn.now, about=who.id)
    log.seat(who, standing, turn.now)
