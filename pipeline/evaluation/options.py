"""What the caller of a replay can choose. Commands import this at start-up, so it imports nothing heavy."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.system.progress import Progress, ignore
from pipeline.times import FOREVER, NEVER

if TYPE_CHECKING:
    from pipeline.ingest.rejections import Reason

type OnRejection = Callable[[str, Reason], None]
"""A replay calls this with the place and the reason of each invalid event."""


class Observer(NamedTuple):
    """Tells the user how a replay is going. By default it is silent."""

    progress: Progress = lambda *_: nullcontext(ignore)
    say: Callable[[str], None] = ignore
    rejections: Callable[[], AbstractContextManager[OnRejection]] = lambda: nullcontext(ignore)
    """A replay enters this once for each pass over the events."""


class HistoryOptions(NamedTuple):
    folder: Path | None
    """With no folder, the events come from the input topics."""
    since_ms: int = NEVER
    until_ms: int = FOREVER
    warmup_ms: int | None = None
    share_of_users: float = 1.0
    skipped: tuple[tuple[int, int], ...] = ()

    def require_apart(self, *outputs: Path | None) -> None:
        """Refuses outputs that would replace an input, or one another."""
        inputs = self.folder.glob("*.jsonl*") if self.folder else ()
        taken = {file.resolve() for file in inputs if file.name.partition(".")[0] in STREAMS}
        for file in filter(None, outputs):
            if file.resolve() in taken:
                raise PctrError(f"{file} is an input or another output of this command. Choose another name.")
            taken.add(file.resolve())


class Outputs(NamedTuple):
    model: Path | None = None
    predictions: Path | None = None
    instances: Path | None = None
    final_labels: bool = False
    pairs: bool = True


class ReportOptions(NamedTuple):
    report: Path | None = None
    slices: tuple[str, ...] = ()
    sweeps: tuple[str, ...] = ()
    """Each is as it was typed, such as "l2=0,1e-3"."""
    usual_sweeps: bool = False
    ablate_groups: bool = False
    ablate_fields: tuple[str, ...] = ()
    fill_report: bool = False
    """Whether a report on a small log gets the usual sweeps and ablations without being asked."""

    @property
    def needs_instances(self) -> bool:
        return bool(self.report or self.sweeps or self.usual_sweeps or self.ablate_groups or self.ablate_fields)
