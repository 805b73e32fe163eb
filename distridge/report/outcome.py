"""What the page says and shows of a goal or a calibration."""

from dataclasses import dataclass, field

from distridge.report.figures import Figure
from distridge.report.tables import Listing


@dataclass(frozen=True)
class Outcome:
    """The `answer` and the `doubts` lead the page. The `grounds`, the `tables` by heading and the `figures` follow."""

    title: str
    answer: str
    doubts: list[str] = field(default_factory=list)
    grounds: str = ""
    tables: dict[str, Listing] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)
