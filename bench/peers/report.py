"""A peer's results, and the table of them."""

import operator
import statistics
from dataclasses import dataclass, field


@dataclass
class Result:
    name: str
    reads: str
    version: str | None = None
    failure: str | None = None
    setting: str | None = None
    images_per_second: float | None = None
    ratio: float | None = None
    """The median over the rounds of its speed over the baseline's."""
    conversion_seconds: float | None = None
    first_epoch_seconds: float | None = None
    """Includes building the loader, compiling and filling caches."""
    max_difference: float | None = None
    mean_difference: float | None = None
    seconds_by_setting: dict[str, float] = field(default_factory=dict)
    epoch_seconds: list[float] = field(default_factory=list)
    cpu_seconds_after_epoch: list[float] = field(default_factory=list)
    """Spinning threads, or else a head start on the next epoch."""

    def summarise(self, images: int, baseline: "Result") -> None:
        if self.failure is None:
            self.images_per_second = images / statistics.median(self.epoch_seconds)
            if baseline.failure is None:
                ratios = map(operator.truediv, baseline.epoch_seconds, self.epoch_seconds)
                self.ratio = statistics.median(ratios)


# Heading, field of Result, and format. Columns with a format are numbers.
_COLUMNS = [
    ("", "name", ""),
    ("images/s", "images_per_second", ",.0f"),
    ("ratio", "ratio", ".2f"),
    ("reads", "reads", ""),
    ("conversion, s", "conversion_seconds", ".1f"),
    ("first epoch, s", "first_epoch_seconds", ".1f"),
    ("max diff", "max_difference", ".3g"),
    ("mean diff", "mean_difference", ".3g"),
    ("best setting", "setting", ""),
    ("version", "version", ""),
]


def _cell(result: Result, name: str, style: str) -> str:
    value = result.failure if name == "reads" and result.failure else getattr(result, name)
    return "-" if value is None else format(value, style).replace("|", "/")


def table(results: list[Result]) -> str:
    """In Markdown. A failure's reason takes the place of what the peer reads."""
    columns = []
    for heading, name, style in _COLUMNS:
        cells = [heading, *(_cell(result, name, style) for result in results)]
        width = max(map(len, cells))
        cells = [cell.rjust(width) if style else cell.ljust(width) for cell in cells]
        cells.insert(1, "-" * (width - 1) + (":" if style else "-"))
        columns.append(cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def cautions(results: list[Result]) -> list[str]:
    """Names the peers that did enough outside their turns to change a figure."""
    lines = []
    for result in results:
        if result.failure is None:
            after = statistics.median(result.cpu_seconds_after_epoch)
            if after > max(0.03, 0.02 * statistics.median(result.epoch_seconds)):
                lines.append(f"{result.name} used {after:.2f} s of CPU after each epoch, untimed.")
    return lines
