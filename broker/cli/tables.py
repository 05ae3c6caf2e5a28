"""Tables, wrapping and progress bars. Rich is slow to import, so that waits until it is needed."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from broker.cli import jsonlines, terminal

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.table import Table
    from rich.text import Text

T = TypeVar("T")

_NEVER_WRAP = 100_000


class Styled(NamedTuple):
    text: object
    style: str


def show(
    items: Sequence[T], json: bool, headings: str, row: Callable[[T], Sequence[object]], empty: str
) -> None:
    """Print `items` as JSON Lines or as a table. `empty` is said if there are none."""
    if json:
        jsonlines.emit_each(items)
    elif items:
        draw(table(headings, map(row, items)))
    else:
        terminal.note(empty)


def facts(**values: object) -> None:
    """A label and a value on each line. Those that are None are left out."""
    shown = {label.replace("_", " "): value for label, value in values.items() if value is not None}
    draw(table("|", ((Styled(label, "dim"), value) for label, value in shown.items())))


def table(headings: str, rows: Iterable[Sequence[object]]) -> "Table":
    """`headings` are split at `|`. One that starts with `>` heads numbers."""
    from rich.table import Table

    made = Table(box=None, pad_edge=False, header_style="dim", show_header=headings.isupper())
    for heading in headings.split("|"):
        made.add_column(
            heading.lstrip(">"),
            justify="right" if heading.startswith(">") else "left",
            overflow="fold",
            no_wrap=heading.startswith(">") or heading == "ID",
        )
    for row in rows:
        made.add_row(*map(cell, row))
    return made


def cell(value: object) -> "Text":
    """Never a str, which rich would read as markup."""
    from rich.text import Text

    value, style = value if isinstance(value, Styled) else (value, "")
    if isinstance(value, int):
        value = f"{value:,}"
    return Text("" if value is None else terminal.clean(value), style)


def console() -> "Console":
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() else _NEVER_WRAP, highlight=False)


def wrapped(lines: list[str], margin: int) -> list[str]:
    """Break clean lines before the terminal does: it would start the rest at its left edge."""
    if not sys.stdout.isatty():
        return lines
    screen = console()
    width = max(screen.width - margin, 2)
    return [part.plain.rstrip() for line in lines for part in cell(line).wrap(screen, width)]


def draw(drawing: "RenderableType") -> None:
    screen = console()
    with screen.capture() as captured:
        screen.print(drawing)
    terminal.out("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def progress(doing: str, *, of_bytes: bool = False) -> Iterator[Callable[..., None]]:
    """Gives `update(done, total[, doing])`, which moves a bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import progress as bars
    from rich.console import Console

    amounts = (
        (bars.DownloadColumn(binary_units=True), bars.TransferSpeedColumn())
        if of_bytes
        else (bars.TaskProgressColumn(),)
    )
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        *amounts,
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(terminal.clean(doing), total=None)

        def update(done: float, total: float, now: str = doing) -> None:
            bar.update(task, completed=done, total=total, description=terminal.clean(now))

        yield update
