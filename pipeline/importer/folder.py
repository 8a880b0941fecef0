"""Makes the event folder appear only once all of it is written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError

_EVENT_FILES = [f"{stream}.jsonl{ending}" for stream in STREAMS for ending in ("", ".gz", ".zst")]


@contextmanager
def draft_of(output: Path, *, overwrite: bool) -> Iterator[tuple[Path, Path]]:
    """Yields a folder for the events and one for scratch files. On success, the events move to `output`."""
    target = output.resolve()
    _old_events(output, overwrite)
    # The draft is on the target's disk, since a rename is atomic there and the system's temporary folder may be RAM.
    nearest = next(folder for folder in (target, *target.parents) if folder.exists())
    if not nearest.is_dir():
        raise PctrError(f"{nearest}: this is a file. Give --output a folder.")
    with TemporaryDirectory(prefix=".pctr-import-", dir=nearest) as scratch:
        draft = Path(scratch, "events")
        draft.mkdir()
        yield draft, Path(scratch)
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(target)
            return
        for path in _old_events(output, overwrite):
            path.unlink()
        # Requests move last, so that a half-moved folder cannot be mistaken for a complete one.
        for path in sorted(draft.iterdir()):
            path.rename(target / path.name)


def _old_events(output: Path, overwrite: bool) -> list[Path]:
    found = [output / name for name in _EVENT_FILES if (output / name).exists()]
    if found and not overwrite:
        raise PctrError(f"{found[0]}: the file exists already. Choose another --output, or pass --overwrite.")
    return found
