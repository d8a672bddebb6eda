"""What is kept of each run in a sweep."""

from dataclasses import dataclass

from deadpeer.analysis.timeline import Outcome, Timeline
from deadpeer.model.grid import Axes


@dataclass(frozen=True)
class Point:
    values: dict[str, str]
    repeat: int
    outcome: Outcome | None = None
    """None if the run failed."""
    predicted: tuple[float, float] | None = None
    predicted_never: bool = False
    machine: str | None = None
    waited_s: float | None = None
    failure: str | None = None
    recording: str | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, values: dict[str, str], repeat: int, timeline: Timeline, recording: str | None) -> "Point":
        span, machine = timeline.predicted_window, timeline.metadata.machine() if timeline.metadata else None
        never, waited_s = timeline.forecast is not None and span is None, timeline.since_start(timeline.end)
        return cls(
            values, repeat, timeline.outcome, span, never, machine, waited_s, None, recording, tuple(timeline.warnings)
        )

    @property
    def ended_at_s(self) -> float | None:
        return self.outcome.at_s if self.outcome else None

    @property
    def is_outside_prediction(self) -> bool:
        if self.outcome is None or self.ended_at_s is None or self.outcome.cause != "timer":
            return False
        return self.predicted_never or bool(
            self.predicted and not self.predicted[0] <= self.ended_at_s <= self.predicted[1]
        )


@dataclass(frozen=True)
class Grid:
    script: str
    settings: str
    axes: Axes
    points: list[Point]
