"""What was published, routed and read. An event names its publisher, and has a rising number."""

from collections import Counter, defaultdict
from hashlib import sha256
from struct import Struct

from broker import Subscription

LOOSE, PACED = "loose", "paced"
"""The first token of a topic: whether its publisher lets full inboxes discard, or waits."""

_HEAD = Struct(">?HI")


def payload_of(kind: str, publisher: int, number: int, padding: int) -> bytes:
    return _HEAD.pack(kind == PACED, publisher, number) + bytes(padding)


class Books:
    def __init__(self) -> None:
        self.broken: list[str] = []
        self.figures: Counter[str] = Counter()
        self.routed: Counter[str] = Counter()
        """By kind."""
        self.numbers: dict[int, set[int]] = defaultdict(set)
        """Those that a station has routed, by publisher."""
        self.trace = sha256()
        """Of all that happened, and when."""
        self._routed_last: dict[int, int] = {}

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            self.broken.append(otherwise)

    def note(self, *what: object) -> None:
        self.trace.update(repr(what).encode())

    def witness(self, payload: bytes) -> None:
        paced, publisher, number = _HEAD.unpack_from(payload)
        self.follow("the station", self._routed_last, self.numbers[publisher], publisher, number)
        self.routed[PACED if paced else LOOSE] += 1

    def follow(
        self, who: str, latest: dict[int, int], seen: set[int], publisher: int, number: int
    ) -> None:
        if number in seen or number < latest.get(publisher, 0):
            fault = "doubled" if number in seen else "reordered"
            self.figures[f"events {fault}"] += 1
            self.broken.append(f"{who} {fault} event {number} of publisher {publisher}")
        seen.add(number)
        latest[publisher] = number


class Account:
    """Of a lone subscription, or of a queue group: each routed event is due to it once."""

    def __init__(self, books: Books, name: str, kinds: tuple[str, ...]) -> None:
        self.name, self.kinds = name, kinds
        self.subscriptions: dict[Subscription, dict[int, int]] = {}
        """Each with the latest number that it has read, by publisher."""
        self._books = books
        self._seen: dict[int, set[int]] = defaultdict(set)
        self._read = 0
        self._before = self._totals()

    def read(self, subscription: Subscription, payload: bytes) -> None:
        books, (_, publisher, number) = self._books, _HEAD.unpack_from(payload)
        latest = self.subscriptions[subscription]
        books.follow(self.name, latest, self._seen[publisher], publisher, number)
        if number not in books.numbers[publisher]:
            books.broken.append(f"{self.name} read event {number}, which was never routed")
        self._read += 1

    @property
    def due(self) -> int:
        """Since it was last settled."""
        return self._totals()[0] - self._before[0]

    def settle(self, *, may_drop: bool, due_at_least: int | None = None) -> None:
        """All is quiet. Unless it was interrupted, each event was read or counted as dropped."""
        now = self._totals()
        due, read, dropped, interruptions = map(int.__sub__, now, self._before)
        books, self._before = self._books, now
        missing = (due if due_at_least is None else due_at_least) - read - dropped
        story = f"{self.name} read {read} and counted {dropped} of {due} events"
        books.note(story)
        books.require(read + dropped <= due, f"{story}: too many")
        books.require(missing <= 0 or interruptions, f"{story}, with no interruption")
        books.require(may_drop or not dropped, f"{story}, though their publishers waited")
        books.figures.update({"events kept": read, "events dropped": dropped})
        books.figures["events unknown" if interruptions else "events lost"] += max(missing, 0)

    def _totals(self) -> tuple[int, int, int, int]:
        return (
            sum(self._books.routed[kind] for kind in self.kinds),
            self._read,
            sum(each.dropped for each in self.subscriptions),
            sum(each.interruptions for each in self.subscriptions),
        )
