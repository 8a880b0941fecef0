"""Writes a replay's instances and predictions, in the format that the file's suffix names."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from pipeline.errors import PctrError
from pipeline.evaluation.comparison import Row
from pipeline.evaluation.exports.records import PREDICTION_COLUMNS, instance_lines, prediction_lines
from pipeline.evaluation.exports.rows import ExportOptions, select_instances
from pipeline.evaluation.exports.vocabulary import names_for_export
from pipeline.evaluation.exports.vw import VwText
from pipeline.evaluation.exports.wide import Heading, WideTable, plain_headings
from pipeline.evaluation.history import History
from pipeline.native.kernels import Array
from pipeline.types.raw_records import RawRecords

_PARQUET, _VW = ".parquet", ".vw"
_OTHER_FORMATS = {_VW, _PARQUET, ".csv", ".tsv", ".xlsx", ".avro", ".arrow", ".feather", ".orc", ".pq", ".gz", ".zst"}
_CELLS_PER_ROW_GROUP = 2_000_000
_LONGEST_ROW = 64 << 20


class InstanceFile:
    """Exports instances. Pass `see_requests` to `read_history`, and then `write` the history that it returns."""

    def __init__(self, file: Path, wanted: ExportOptions) -> None:
        self._file, self._wanted, self._names = file, wanted, names_for_export()
        self._format = _format_of(file, _PARQUET, _VW)

    def see_requests(self, requests: RawRecords) -> None:
        if self._format:
            self._names.see(requests)

    def write(self, history: History, default_position: int, out: IO[bytes], advance: Callable[[float], None]) -> None:
        """`advance` is called with the number of instances in each part that is written."""

        def lines(encode: Callable[..., Array]) -> Iterable[Array]:
            for instances in select_instances(history, self._wanted):
                yield encode(instances)
                advance(len(instances.rows))

        if self._format == _PARQUET:
            table = WideTable(history, self._names, self._wanted)
            _write_parquet(lines(table.lines), table.headings, self._file, out)
        else:
            _write(lines(VwText(self._names, default_position).lines if self._format else instance_lines), out)


class PredictionFile:
    def __init__(self, file: Path) -> None:
        self._file, self._format = file, _format_of(file, _PARQUET)

    def write(self, history: History, models: Sequence[Row], out: IO[bytes]) -> None:
        lines = (part for row in models for part in prediction_lines(history, row.name, row.pctr, row.target))
        if self._format:
            _write_parquet(lines, plain_headings(PREDICTION_COLUMNS), self._file, out)
        else:
            _write(lines, out)


def _format_of(file: Path, *offered: str) -> str | None:
    """Returns the suffix, or None for JSON lines, which may have any suffix that is not another format's."""
    suffix = file.suffix.lower()
    if suffix in _OTHER_FORMATS.difference(offered):
        raise PctrError(
            f"{file}: this cannot be written as {suffix}. End the name in .jsonl or {' or '.join(offered)}."
        )
    return suffix if suffix in offered else None


def _write(lines: Iterable[Array], out: IO[bytes]) -> None:
    for part in lines:
        out.write(part.data)


def _write_parquet(lines: Iterable[Array], headings: Sequence[Heading], file: Path, out: IO[bytes]) -> None:
    import duckdb

    from pipeline.storage.duck import file_literal, identifier, literal, open_database

    # The scratch folder is beside the file, since the system's temporary folder may be RAM.
    with TemporaryDirectory(prefix=".pctr-export-", dir=file.parent) as folder, open_database(Path(folder)) as database:
        rows, table = Path(folder, "rows.jsonl"), Path(folder, "table.parquet")
        with rows.open("wb") as encoded:
            _write(lines, encoded)
        types = ", ".join(f"{identifier(key)}: {literal(kind)}" for key, _, kind in headings)
        columns = ", ".join(f"{identifier(key)} AS {identifier(name)}" for key, name, _ in headings)
        query = f"""SELECT {columns} FROM read_ndjson(
            {file_literal(rows)}, columns = {{{types}}}, hive_partitioning = false,
            maximum_object_size = {_LONGEST_ROW})"""
        how = f"FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {_CELLS_PER_ROW_GROUP // len(headings)}"
        try:
            database.copy(query, table, how, lambda _: None)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise PctrError(f"{file}: {str(error).splitlines()[0]}. Free some space, or export to .vw.") from None
        with table.open("rb") as written:
            shutil.copyfileobj(written, out)
