"""Opens a DuckDB database that stays offline, spills to a scratch folder, and reports progress."""

import glob
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from pipeline.system.progress import Advance

_MEMORY = "600MB"
_THREADS = 2  # each holds buffers of its own, which come out of _MEMORY
_POLL_S = 0.2


def literal(text: str) -> str:
    """Quotes users' text as an SQL string. Columns are read by number, so their names are never identifiers."""
    return "('" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def identifier(name: str) -> str:
    """Quotes the name of a column that is written. The name must be printable."""
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: Path) -> str:
    """Quotes a path for DuckDB's readers, which take any path for a glob pattern."""
    return literal(glob.escape(str(path.absolute())))


class Database:
    def __init__(self, connection: duckdb.DuckDBPyConnection, scratch: Path, worker: ThreadPoolExecutor) -> None:
        self.scratch = scratch
        self._connection = connection
        self._worker = worker

    def rows(self, query: str, advance: Advance = lambda _: None) -> list[tuple[Any, ...]]:
        """Runs a query. The amounts given to `advance` add up to 1."""
        # The query runs on another thread, so that this one can report progress and take Ctrl-C.
        running = self._worker.submit(lambda: self._connection.execute(query).fetchall())
        done = 0.0
        try:
            while wait([running], _POLL_S).not_done:
                step = max(self._connection.query_progress() / 100 - done, 0)
                done += step
                advance(step)
        finally:
            while not running.done():
                self._connection.interrupt()
                wait([running], _POLL_S)
        advance(1 - done)
        return running.result()

    def row(self, query: str) -> tuple[Any, ...]:
        return self.rows(query)[0]

    def copy(self, query: str, path: Path, how: str, advance: Advance) -> int:
        """Writes a query's rows to a file, and counts them."""
        # One thread streams. Several hold finished batches back to keep the order, and wide rows then fill the memory.
        self.rows("SET threads = 1")
        ((count,),) = self.rows(f"COPY ({query}) TO {literal(str(path))} ({how})", advance)
        self.rows(f"SET threads = {_THREADS}")
        return int(count)


@contextmanager
def open_database(scratch: Path) -> Iterator[Database]:
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": _MEMORY,
        "temp_directory": str(scratch / "spill"),
        "threads": _THREADS,
    }
    with duckdb.connect(config=config) as connection, ThreadPoolExecutor(1) as worker:
        connection.execute(
            "SET TimeZone = 'UTC'; SET Calendar = 'gregorian';"
            "SET enable_progress_bar = true; SET enable_progress_bar_print = false"
        )
        yield Database(connection, scratch, worker)
