"""The ranges that a random search draws from. Each turns a share in [0, 1) into a value."""

import math
from dataclasses import dataclass
from typing import Any

from sagnet_rp.errors import UserError


@dataclass(frozen=True)
class Uniform:
    """Between `low` and `high`, to four digits, or rounded down if `whole`."""

    low: float
    high: float
    whole: bool = False

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise UserError(f"a range needs finite bounds, the lower first, not {self.low} and {self.high}")

    def at(self, share: float) -> float:
        value = self._between(share)
        return math.floor(value) if self.whole else min(max(float(f"{value:.4g}"), self.low), self.high)

    def _between(self, share: float) -> float:
        return (1 - share) * self.low + share * self.high


class LogUniform(Uniform):
    """Uniform in the logarithm. The bounds are the values themselves, as in `LogUniform(1e-3, 1e-1)`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low <= 0:
            raise UserError(f"a logarithmic range needs bounds above 0, not {self.low}")

    def _between(self, share: float) -> float:
        return self.low * (self.high / self.low) ** share


@dataclass(frozen=True, init=False)
class Choice:
    """One of `values`, each as likely as the others."""

    values: tuple[Any, ...]

    def __init__(self, *values: Any) -> None:
        if not values:
            raise UserError("a choice needs at least one value")
        object.__setattr__(self, "values", values)

    def at(self, share: float) -> Any:
        return self.values[int(share * len(self.values))]


Range = Uniform | LogUniform | Choice


def read_range(given: object) -> Range:
    """A range as a flag or a config has it: `log:LOW:HIGH` or `uniform:LOW:HIGH`, either with `:int`, or a list."""
    if isinstance(given, Uniform | Choice):
        return given
    if isinstance(given, list | tuple):
        return Choice(*given)
    match str(given).split(":"):
        case ["log" | "uniform" as kind, low, high, *rest] if rest in ([], ["int"]):
            try:
                bounds = float(low), float(high)
            except ValueError:
                raise UserError(f"the bounds of {given!r} are not numbers") from None
            return (LogUniform if kind == "log" else Uniform)(*bounds, whole=bool(rest))
    raise UserError(f"{given!r} is no range: write log:LOW:HIGH, uniform:LOW:HIGH or a list of values")
