"""Stages all the files as one table of text, whose rows remember where they came from."""

import glob
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb

from pipeline.errors import PctrError
from pipeline.importer.delimited import DelimitedFile
from pipeline.importer.options import Options
from pipeline.importer.parquet import ParquetFile
from pipeline.storage.compression import suffix_for
from pipeline.storage.duck import Database, file_literal
from pipeline.system.progress import Advance
from pipeline.wording import listed, quoted

File = DelimitedFile | ParquetFile

# A row group is held in memory whole, however many columns it has and however long their text is.
_CELLS_PER_ROW_GROUP = 1_000_000
_ROWS_PER_ROW_GROUP = 8192


@dataclass(frozen=True)
class StagedTable:
    """Wraps the view `cells`, in which `number` counts the rows from 1 and each cell is trimmed text or null."""

    database: Database
    files: Sequence[File]
    cells: dict[str, str]
    """The SQL identifier of each column, by its name."""
    rows: int

    def refuse(self, condition: str, name: str | None, problem: str) -> None:
        """Raises an error about the first row that meets the condition, if any does."""
        if found := self.first(condition, name):
            raise PctrError(f"{found[0]} {problem}")

    def first(self, condition: str, name: str | None) -> tuple[str, str] | None:
        """Finds the first row that meets the condition. Returns the start of a message about it, and its cell."""
        cell = self.cells[name] if name else "NULL"
        query = f"SELECT file, record, coalesce({cell}, '') FROM cells WHERE {condition} ORDER BY number LIMIT 1"
        for file, record, value in self.database.rows(query):
            subject = f"{quoted(value)} in column {quoted(name)}" if name else "the row"
            return f"{self.files[file].place(record)}: {subject}", value
        return None


def find_paths(patterns: Sequence[str]) -> list[Path]:
    paths: dict[Path, Path] = {}
    for pattern in patterns:
        matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
        if not matches:
            raise PctrError(f"{pattern}: there is no such file. Check the path.")
        for path in map(Path, matches):
            if not path.is_file():
                raise PctrError(f"{path}: this is a folder or a pipe. Give files, or a pattern such as 'logs/*.csv'.")
            paths.setdefault(path.resolve(), path)
    return list(paths.values())


def open_files(paths: Sequence[Path], database: Database, options: Options) -> list[File]:
    """Opens the files and reads their headers, which must all hold the same names."""
    files = [_open(path, database, options) for path in paths]
    for file in files:
        options.role_columns(column_names(file), str(file.path))
        if twice := [name for name, count in Counter(column_names(file)).items() if count > 1]:
            raise PctrError(f"{file.path}: more than one column is named {listed(twice)}. Rename or remove one.")
        if odd := sorted(set(column_names(file)) ^ set(column_names(files[0]))):
            raise PctrError(
                f"{file.path}: only one of this file and {files[0].path} has {listed(odd)}. "
                "Give the files the same columns, or import them apart."
            )
    return files


def column_names(file: File) -> list[str]:
    return [name for name in file.names if name]


def stage(files: Sequence[File], database: Database, advance: Advance) -> StagedTable:
    """Copies the files into the view `cells`. The amounts given to `advance` add up to 1 for each file."""
    cells = {name: f"cell{index}" for index, name in enumerate(column_names(files[0]))}
    how = f"FORMAT parquet, ROW_GROUP_SIZE {min(_CELLS_PER_ROW_GROUP // len(cells), _ROWS_PER_ROW_GROUP)}"
    rows, parts = 0, []
    for index, file in enumerate(files):
        part = database.scratch / f"cells-{index}.parquet"
        parts.append(file_literal(part))
        values = ", ".join(f"nullif(trim(c{file.names.index(name)}), '') AS {cell}" for name, cell in cells.items())
        # A row that holds nothing but a row index is blank.
        filled = ", ".join(f"nullif(trim(c{at}, ' \t\xa0'), '')" for at, name in enumerate(file.names) if name)
        last = max(map(file.names.index, cells))
        with file.records(database) as records:
            query = f"""
                SELECT {rows} + row_number() OVER () AS number, {index} AS file, record, {values}
                FROM (SELECT row_number() OVER () AS record, * FROM {records})
                WHERE CASE
                    WHEN coalesce({filled}) IS NULL THEN false
                    WHEN c{last} IS NULL THEN error('a row ends early')
                    ELSE true END"""
            try:
                rows += database.copy(query, part, how, advance)
            except duckdb.IOException, duckdb.OutOfMemoryException:
                raise  # The machine is at fault, and not the file.
            except duckdb.Error as error:
                raise file.unreadable(str(error).splitlines()[0]) from None
    if not rows:
        raise PctrError(f"{files[0].path}: there are no rows below the header. Export the table again.")
    database.rows(f"CREATE VIEW cells AS FROM read_parquet([{', '.join(parts)}], hive_partitioning = false)")
    table = StagedTable(database, files, cells, rows)
    _refuse_swallowed_rows(table)
    return table


def _refuse_swallowed_rows(table: StagedTable) -> None:
    """TSV is often written with no quoting. Two stray quotes then make one cell of all the rows between them."""
    if tabbed := [str(index) for index, file in enumerate(table.files) if file.delimiter == "\t"]:
        tests = (f"contains({cell}, chr(10)) AND contains({cell}, chr(9))" for cell in table.cells.values())
        problem = "has a quoted cell that holds tabs and line breaks, so it may hide other rows. Pass --no-quotes."
        table.refuse(f"file IN ({', '.join(tabbed)}) AND true IN ({', '.join(tests)})", None, problem)


def _open(path: Path, database: Database, options: Options) -> File:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return ParquetFile(path, database)
    if magic == b"PK\x03\x04":
        raise PctrError(f"{path}: this is a workbook or a zip archive. Save the sheet as CSV, or unzip it.")
    if magic == b"\xd0\xcf\x11\xe0":
        raise PctrError(f"{path}: this is a workbook. Save the sheet as CSV.")
    if re.match(rb"BZh\d|\xfd7zX", magic):
        raise PctrError(f"{path}: this is bzip2 or xz data. Unpack it, or compress it with gzip or zstd.")
    return DelimitedFile(path, options, suffix_for(magic))
