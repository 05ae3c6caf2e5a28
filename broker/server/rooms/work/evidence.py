"""What counts as evidence in a result, and what its replies make of it."""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from station_protocol.envelope import Message
from station_protocol.participants import Author

SHORT_DIGITS = 7

Status = Literal["unconfirmed", "corroborated", "verified", "disputed", "stale"]

_URL = re.compile(r"\bhttps?://[^\s<>\"'`]+", re.IGNORECASE)
_COUNT = re.compile(r"(?<![\w/])(?<![0-9][.,])[0-9]+/[0-9]+(?![\w/]|[.,][0-9])")
_HEX = re.compile(r"(?<!\w)[0-9a-f]{4,64}(?!\w)", re.IGNORECASE | re.ASCII)


class Stance(msgspec.Struct, frozen=True):
    """A member's last word on a result."""

    author: Author
    seq: int
    disputes: bool
    evidence: str | None
    """A piece of the result's evidence that a confirmation repeated."""
    independent: bool
    """Admitted by a trusted key other than the reporter's."""
    mismatch: str | None = None
    """How a confirmation's commit or count differs from the result's."""
    key_id: str | None = None
    """Stances from version 1 of the store have none."""


def evidence_in(text: str, refs: Iterable[str] = ()) -> list[str]:
    """The URLs, counts, commit ids and artifact ids, each as a whole token."""
    urls = [url.rstrip(".,;:!?)]}*_") for url in _URL.findall(text)]
    rest = _URL.sub(" ", text)
    counts = _COUNT.findall(rest)
    ids = [word for word in hex_words(_COUNT.sub(" ", rest)) if _is_id(word)]
    return list(dict.fromkeys([*ids, *counts, *urls, *refs]))


def commits_in(text: str) -> list[str]:
    """Not the ids of 64 digits, which may as well be artifacts."""
    return [each for each in evidence_in(text) if _HEX.fullmatch(each) and len(each) < 64]


def compare(result: Message, confirmation: Message) -> tuple[str | None, str | None]:
    """A piece of the result's evidence that is repeated, or else how the two differ."""
    given, offered = (evidence_in(each.text, each.refs) for each in (result, confirmation))
    repeated = [
        piece
        for piece in given
        if piece in offered
        or (
            _HEX.fullmatch(piece)
            and any(_HEX.fullmatch(o) and same_commit(piece, o) for o in offered)
        )
    ]
    for ours, theirs in (
        (commits_in(result.text), commits_in(confirmation.text)),
        (list(filter(_COUNT.fullmatch, given)), list(filter(_COUNT.fullmatch, offered))),
    ):
        if repeated and ours and theirs and not set(ours) & set(repeated):
            return None, f"{theirs[0][:12]}, but the result has {ours[0][:12]}"
    return next(iter(repeated), None), None


def hex_words(text: str) -> list[str]:
    return [word.lower() for word in _HEX.findall(text)]


def same_commit(one: str, other: str) -> bool:
    """Whether both are one id, of which either may be git's short form."""
    short, full = sorted((one, other), key=len)
    return short == full or (len(short) >= SHORT_DIGITS and full.startswith(short))


def judge(
    evidence: list[str], stances: list[Stance], outdated: str | None, revoked: list[Stance]
) -> tuple[Status, str]:
    """`outdated` says how its head has moved on. `revoked` are the stances of revoked keys."""
    if disputes := [stance for stance in stances if stance.disputes]:
        return "disputed", f"disputed by {_names(disputes)} (seq {disputes[0].seq})"
    if outdated is not None:
        return "stale", outdated
    if not evidence:
        return "unconfirmed", (
            "it gives no evidence to repeat: a commit id, a count such as 283/283, a URL or an "
            "artifact id"
        )
    repeating = [stance for stance in stances if stance.evidence is not None]
    if independent := [
        stance for stance in repeating if stance.independent and stance not in revoked
    ]:
        return "verified", (
            f"{_names(independent)}, admitted by a trusted key other than the reporter's, "
            f"repeated {independent[0].evidence}"
        )
    if revoked:
        return "corroborated", (
            f"{_names(revoked)} repeated {revoked[0].evidence}, but with a key that is now revoked"
        )
    if repeating:
        return "corroborated", (
            f"{_names(repeating)} repeated {repeating[0].evidence}, but nobody did who was "
            "admitted by a trusted key other than the reporter's"
        )
    if differing := [stance for stance in stances if stance.mismatch]:
        return "unconfirmed", f"{differing[0].author.name} confirmed {differing[0].mismatch}"
    if stances:
        return "unconfirmed", f"{_names(stances)} confirmed it without repeating its evidence"
    return "unconfirmed", "no other member has confirmed it"


def _is_id(word: str) -> bool:
    # Seven letters may be a word, such as "defaced".
    return len(word) > SHORT_DIGITS or (len(word) == SHORT_DIGITS and not word.isalpha())


def _names(stances: list[Stance]) -> str:
    names = ", ".join(stance.author.name for stance in stances[:3])
    return names if len(stances) <= 3 else f"{names} and {len(stances) - 3} more"
