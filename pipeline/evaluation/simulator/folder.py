"""Writes a simulation as an event folder. It writes every file or none, and replaces only its own files."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.evaluation.simulator.lines import REQUESTS
from pipeline.evaluation.simulator.stream import Slice
from pipeline.evaluation.simulator.summary import Summary, SummaryBuilder

RECORD_NAME = "simulation.json"

_FORMAT = 1
_FILE_NAMES = {stream: f"{stream}.jsonl" for stream in STREAMS}
_BUFFER_BYTES = 1 << 20


class _Receipt(msgspec.Struct):
    """The part of the record that tells the simulator's own files from anyone else's."""

    format: int
    sha256: dict[str, str]


def write_folder(
    folder: Path, slices: Iterable[Slice], spec: Mapping[str, object], advance: Callable[[int], None]
) -> Summary:
    """`spec` is saved with the summary, to say how the slices were made. `advance` counts the requests written."""
    _refuse_foreign_files(folder)
    with _staging(folder) as stage:
        summary = _write_events(stage, slices, advance)
        record = {
            "format": _FORMAT,
            **spec,
            **msgspec.structs.asdict(summary),
            "sha256": {name: _sha256(stage / name) for name in _FILE_NAMES.values()},
        }
        (stage / RECORD_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
        # A long run leaves time for files to appear.
        _refuse_foreign_files(folder)
    return summary


def _write_events(stage: Path, slices: Iterable[Slice], advance: Callable[[int], None]) -> Summary:
    tally = SummaryBuilder()
    with ExitStack() as stack:
        files = {
            stream: stack.enter_context((stage / name).open("wb", _BUFFER_BYTES))
            for stream, name in _FILE_NAMES.items()
        }
        for piece in slices:
            for _, stream, _, line in piece.events:
                files[stream].write(line + b"\n")
            written = tally.events[REQUESTS]
            tally.add(piece)
            advance(tally.events[REQUESTS] - written)
    return tally.summary()


def _refuse_foreign_files(folder: Path) -> None:
    """Compressed event files count too: new files beside them would hide them, or mix with them."""
    if folder.exists() and not folder.is_dir():
        raise PctrError(f"{folder} is a file. Give a folder, new or empty.")
    digests = _recorded_digests(folder / RECORD_NAME)
    for path in (folder / (name + suffix) for name in _FILE_NAMES.values() for suffix in ("", ".gz", ".zst")):
        if path.exists() and not (path.name in digests and digests[path.name] == _sha256(path)):
            raise _foreign(path)


def _recorded_digests(record: Path) -> dict[str, str]:
    try:
        return msgspec.json.decode(record.read_bytes(), type=_Receipt).sha256
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError:
        raise _foreign(record) from None


def _foreign(path: Path) -> PctrError:
    return PctrError(
        f"{path} was not written by `pctr simulate`, or has changed since. Choose another folder, or move the file."
    )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder whose files move into `folder` on success. On failure `folder` is left as it was."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".simulating-", dir=folder) as stage:
            yield Path(stage)
            try:
                _move_files(Path(stage), folder)
            except KeyboardInterrupt:
                # Stopping half way would mix two simulations.
                _move_files(Path(stage), folder)
                raise
    except BaseException:
        for path in created:
            with suppress(OSError):
                path.rmdir()
        raise


def _move_files(source: Path, target: Path) -> None:
    for path in sorted(source.iterdir()):
        path.replace(target / path.name)
