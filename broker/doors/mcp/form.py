"""The form in which one call's result is given: full JSON, or brief text."""

from dataclasses import dataclass, field
from typing import Literal

from broker.doors.mcp import brief, results
from broker.doors.mcp.results import Fields

Results = Literal["full", "brief"]
Result = Fields | str


@dataclass
class Form:
    is_brief: bool
    cut_early: bool = False
    """The host cuts results at 10,000 bytes, even full ones."""
    shown: set[tuple[str, int]] = field(default_factory=set)
    """The topic and `seq` of the entries in this result, which need no notice."""

    @property
    def page_bytes(self) -> int:
        small = self.is_brief or self.cut_early
        return brief.RESULT_BYTES - 500 if small else results.PAGE_BYTES

    def of(self, value: object, key: str | None = None) -> Result:
        """In full, a list stands under `key`."""
        if self.is_brief:
            return brief.render(value)
        return results.fitted(value if key is None else {key: value})

    def receipt(self, words: str, /, **fields: object) -> Result:
        return words if self.is_brief else fields
