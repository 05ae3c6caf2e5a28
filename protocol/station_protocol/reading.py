"""Reading and then marking, which every front door does by this one rule."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from station_protocol.errors import StationError
from station_protocol.operations.messages import MarkRead, Page, Read


async def read_then_mark(
    op: Read,
    fetch: Callable[[Read], Awaitable[Page]],
    mark: Callable[[MarkRead], Awaitable[object]],
) -> Page:
    """`fetch` returns the page as its reader gets it, and only that much is marked.

    The mark is a call of its own, which a read that is cancelled or fails never reaches.
    """
    page = await fetch(replace(op, mark=False))
    moves = bool(page.messages) and op.before_seq is None and page.next_after_seq > page.read_seq
    if not (op.mark and (moves or page.skipped)):
        return page
    read_seq = page.next_after_seq if moves else page.read_seq
    shown_after = page.messages[0].seq - 1 if page.messages else page.next_after_seq
    try:
        await mark(MarkRead(op.room, min(page.next_after_seq, read_seq), page.epoch, shown_after))
    except (StationError, TimeoutError):
        return page  # A position that could not be stored shows the same again, and loses nothing.
    return replace(page, read_seq=read_seq)
