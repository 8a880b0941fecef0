"""Reads a Parquet file, and turns its values into the text that a CSV file would have."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from pipeline.errors import PctrError
from pipeline.importer.options import canonical
from pipeline.storage.duck import Database, file_literal


class ParquetFile:
    delimiter = None

    def __init__(self, path: Path, database: Database) -> None:
        self.path = path
        self._source = f"read_parquet({file_literal(path)}, hive_partitioning = false, binary_as_string = true)"
        try:
            described = database.rows(f"DESCRIBE FROM {self._source}")
            stored = {name for (name,) in database.rows(f"SELECT name FROM parquet_schema({file_literal(path)})")}
        except duckdb.Error as error:
            raise self.unreadable(str(error).splitlines()[0]) from None
        # DuckDB makes up "C0" for a column with no name, and "age_1" for a second "age".
        names = (name if name in stored else re.sub(r"^C\d+$|_\d+$", "", name) for name, *_ in described)
        self.names = list(map(canonical, names))
        self._types: list[str] = [kind for _, kind, *_ in described]

    @contextmanager
    def records(self, database: Database) -> Iterator[str]:
        """Yields SQL for a relation of text columns."""
        columns = [f"c{index}" for index in range(len(self.names))]
        cells = (f"coalesce({_as_text(c, kind)}, '') AS {c}" for c, kind in zip(columns, self._types, strict=True))
        yield f"(SELECT {', '.join(cells)} FROM {self._source} AS stored({', '.join(columns)}))"

    def place(self, record: int) -> str:
        return f"{self.path}, row {record}"

    def unreadable(self, cause: str) -> PctrError:
        return PctrError(f"{self.path}: the Parquet file cannot be read ({cause}). Export or copy it again.")


def _as_text(column: str, kind: str) -> str:
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
        return f"to_json({column})::VARCHAR"
    if kind in ("FLOAT", "DOUBLE"):
        # pandas stores integers as floats once one is missing, and the id 7.0 is the id 7.
        whole = f"{column} = trunc({column}) AND abs({column}) <= {2**53}"
        return f"CASE WHEN {whole} THEN {column}::BIGINT::VARCHAR WHEN NOT isnan({column}) THEN {column}::VARCHAR END"
    return f"{column}::VARCHAR"
