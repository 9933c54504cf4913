"""The `sweep` group of a run's settings. None of it changes how the run trains."""

from typing import Any

from pydantic import Field, NonNegativeInt, field_validator

from sagnet_rp.settings.base import Settings, Several
from sagnet_rp.settings.loading import flatten
from sagnet_rp.settings.ranges import read_range


class SweepMarks(Settings):
    """The search that a config asks of `sweep`, and what `sweep` tells `report` about a run."""

    draws: NonNegativeInt = 0
    """Draws of a sweep's random search, of which draw 0 is the defaults. 0 is no search."""
    ranges: dict[str, Any] = Field(default_factory=dict)
    """What a search draws beside the algorithm's own ranges, by setting: log:LOW:HIGH, uniform:LOW:HIGH or a list."""
    grid: Several[str] = Field(default_factory=list)
    """Set by sweep: the settings among whose values the report chooses."""
    draw: NonNegativeInt | None = None
    """Set by sweep: which draw of the search this run is."""
    chosen_on: NonNegativeInt | None = None
    """Set by sweep: this run reuses the settings that won on that seed."""
    tuning_for: Several[str] = Field(default_factory=list)
    """Set by sweep: this run holds out a source, to choose settings for these targets."""

    @field_validator("ranges")
    @classmethod
    def _check_ranges(cls, ranges: dict[str, Any]) -> dict[str, Any]:
        for given in flatten(ranges).values():
            if given != "none":
                read_range(given)
        return ranges
