"""The checker: it sets what clients were told against what was read back."""

from collections import Counter, defaultdict
from itertools import pairwise

from chaos.journal import Notes
from chaos.outcome import Outcome

CLASSES = ("kept", "lost", "doubled", "reordered", "unknown")
_BROKEN = ("lost", "doubled", "reordered", "invented")

Tally = Counter[str]


def check_room(journals: dict[str, Notes], log: dict[int, str]) -> Tally:
    """`log` is each entry's value by `seq`; a note's is empty. A value is `SENDER/NUMBER`.

    A send that was never answered is unknown: it may be in the log or not, but not twice.
    """
    tally = Tally()
    tried = {value for notes in journals.values() for (value,) in notes["try"]}
    acked = {value: seq for notes in journals.values() for value, seq in notes["ack"]}
    copies = Counter(filter(None, log.values()))
    tally["invented"] = len(copies.keys() - tried)
    tally["lost"] = len(set(range(1, max(log, default=0) + 1)) - log.keys())
    for value in tried:
        if copies[value] > 1:
            tally["doubled"] += 1
        elif value not in acked:
            tally["unknown"] += 1
        else:
            tally["kept" if log.get(acked[value]) == value else "lost"] += 1
    latest: dict[str, int] = defaultdict(int)
    for value in filter(acked.__contains__, (log[seq] for seq in sorted(log))):
        sender, number = value.split("/")
        tally["reordered"] += int(number) < latest[sender]
        latest[sender] = max(latest[sender], int(number))
    for notes in journals.values():
        tally.update(_check_follower(notes, log))
    return tally


def _check_follower(notes: Notes, log: dict[int, str]) -> Tally:
    if not notes["follow"]:
        return Tally()
    seen = [seq for seq, _ in notes["saw"]]
    last = max(log) if notes["end"] else max(seen, default=0)
    tally = _check_sequence(seen)
    tally["lost"] = len(set(range(notes["follow"][0][0] + 1, last + 1)) - set(seen))
    tally["invented"] = sum(log.get(seq) != value for seq, value in notes["saw"])
    return tally


def check_topics(journals: dict[str, Notes]) -> Tally:
    """Each reader against each publisher, whose events are numbered from 0.

    A gap is unknown if the reader was told of an interruption there, or if the publisher counted
    as many as unconfirmed. It is dropped if the reader counted it. Any other gap is lost.
    """
    tally = Tally()
    for reader in journals.values():
        if not reader["subscribed"]:
            continue
        heard = defaultdict(list)
        for publisher, *event in reader["event"]:
            heard[publisher].append(event)
        missing = 0
        for name, publisher in journals.items():
            numbers = [number for number, *_ in heard[name]]
            tally.update(_check_sequence(numbers), kept=len(set(numbers)))
            excused, bare = _gaps(reader, publisher, heard[name])
            unconfirmed = min(bare, _last_count(publisher, "unconfirmed"))
            tally["unknown"] += excused + unconfirmed
            missing += bare - unconfirmed
        dropped = min(missing, _last_count(reader, "dropped"))
        tally.update(dropped=dropped, lost=missing - dropped)
    return tally


def _gaps(reader: Notes, publisher: Notes, events: list[list[int]]) -> tuple[int, int]:
    """How many numbers were skipped across an interruption, and how many elsewhere.

    An event is (number, interruptions before it arrived at least, interruptions when it was read).
    """
    events = sorted(events)
    if publisher["begin"] and publisher["begin"][0] > reader["subscribed"][0]:
        events.insert(0, [-1, 0, 0])
    if publisher["end"] and reader["end"]:
        events.append([publisher["end"][0][0], 0, reader["end"][0][1]])
    excused = bare = 0
    for (before, earlier, _), (after, _, later) in pairwise(events):
        gap = max(after - before - 1, 0)
        if later > earlier:
            excused += gap
        else:
            bare += gap
    return excused, bare


def _check_sequence(numbers: list[int]) -> Tally:
    firsts = list(dict.fromkeys(numbers))
    reordered = sum(later < earlier for earlier, later in pairwise(firsts))
    return Tally(doubled=len(numbers) - len(firsts), reordered=reordered)


def _last_count(notes: Notes, kind: str) -> int:
    return int(notes[kind][-1][0]) if notes[kind] else 0


def record(outcome: Outcome, what: str, tally: Tally) -> None:
    for name in (*CLASSES, *["dropped"] * ("dropped" in tally)):
        outcome.add(f"{what} {name}", tally[name])
    outcome.require(tally["kept"], f"no {what} got through")
    for name in _BROKEN:
        outcome.require(not tally[name], f"{tally[name]} {what} were {name}")
