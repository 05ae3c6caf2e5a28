"""Results on the terminal, in a file that several runs share, and in the documentation."""

import json
import os
import platform
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from chaos.outcome import Outcome, Plan

PAGE = Path(__file__).parent.parent / "docs" / "reliability.md"

Results = dict[str, dict[str, dict[str, Any]]]
"""By scenario, then by case."""

_MARKED = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_TALLY = re.compile(r"(messages|events) (\w+)")


def show(scenario: str, outcome: Outcome) -> None:
    print(f"{'BROKEN' if outcome.broken else 'ok':6} {scenario}: {outcome.case}")
    print(
        "         " + "; ".join(f"{name} {text}" for name, text in _cells(outcome.figures).items())
    )
    for promise in outcome.broken:
        print(f"       ! {promise}")


def load(file: Path) -> Results:
    return json.loads(file.read_text()) if file.exists() else {}


def save(file: Path, scenario: str, outcomes: list[Outcome], plan: Plan) -> None:
    """Each case replaces its earlier result, and leaves the others."""
    machine = f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"
    run = f"seed {plan.seed}, size {plan.size:g}; {machine}"
    results = load(file)
    cases = results.setdefault(scenario, {})
    cases.update((outcome.case, asdict(outcome) | {"run": run}) for outcome in outcomes)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(results, indent=1) + "\n")


def publish(results: Results, page: Path = PAGE) -> None:
    """Rewrite the marked table of each scenario that has results."""

    def rewrite(marked: re.Match[str]) -> str:
        cases = results.get(marked[2])
        return marked[1] + _table(list(cases.values())) + marked[3] if cases else marked[0]

    page.write_text(_MARKED.sub(rewrite, page.read_text()))


def _table(cases: list[dict[str, Any]]) -> str:
    rows = [{"case": case["case"], **_cells(case["figures"])} for case in cases]
    columns = [*dict.fromkeys(name for row in rows for name in row), "promises"]
    for row, case in zip(rows, cases, strict=True):
        row["promises"] = "**broken**" if case["broken"] else "held"
    head = [name[0].upper() + name[1:] for name in columns]
    body = ([row.get(name, "") for name in columns] for row in rows)
    first, *rest = (f"| {' | '.join(line)} |\n" for line in (head, *body))
    table = "".join([first, "|---" * len(columns) + "|\n", *rest])
    runs = " and ".join(dict.fromkeys(case["run"] for case in cases))
    return f"{table}\nRun with {runs}.\n"


def _cells(figures: dict[str, float]) -> dict[str, str]:
    """The classes of one kind of value share a cell."""
    cells: dict[str, list[str]] = {}
    for name, value in figures.items():
        if tally := _TALLY.fullmatch(name):
            if value:
                cells.setdefault(tally[1], []).append(f"{value:,} {tally[2]}")
        else:
            cells[name] = [f"{value:,}"]
    return {name: ", ".join(parts) for name, parts in cells.items()}
