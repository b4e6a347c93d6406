"""What `check()` returns."""

from dataclasses import dataclass
from typing import Literal

from ringloader._runtime.reports import Explanation

Verdict = Literal["equal", "different", "unknown"]


@dataclass(frozen=True, repr=False)
class Check:
    """The result of `check()`. It prints as a few lines."""

    verdict: Verdict
    """It is "unknown" if there is nothing to compare with, as when stock is not repeatable."""
    finding: str
    """What was compared, or where the first difference is."""
    explanation: Explanation
    """The path that ringloader takes, and why."""
    stock_speed: float | None
    """In batches a second. None if the loader gives no batch, or raises."""
    speed: float | None
    """Likewise for ringloader, without its cache."""

    @property
    def ratio(self) -> float | None:
        """How many times as fast ringloader is."""
        return self.speed / self.stock_speed if self.speed and self.stock_speed else None

    def __repr__(self) -> str:
        label = "DIFFERENT" if self.verdict == "different" else self.verdict
        lines = [repr(self.explanation), f"  {label:<9} {self.finding}"]
        if self.ratio is None:
            lines.append(f"  {'speed':<9} not timed, as too few batches could be had")
        else:
            speeds = f"{self.speed:,.1f} batches a second, against stock's {self.stock_speed:,.1f}"
            lines.append(f"  {'speed':<9} {self.ratio:.1f} times as fast: {speeds}")
        return "\n".join(lines)
