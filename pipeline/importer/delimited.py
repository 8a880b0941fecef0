"""Reads a CSV or TSV file: finds its header, hands the rest to DuckDB, and finds the line of a faulty record."""

import csv
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from pipeline.errors import PctrError
from pipeline.importer.options import Options, canonical
from pipeline.storage.compression import DAMAGE, LIBRARIES
from pipeline.storage.duck import Database, file_literal, literal
from pipeline.wording import counted, listed

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 100
_LONGEST_RECORD = 2_000_000
_QUOTE_ADVICE = 'Close the quote and write "" for one inside it, or pass --no-quotes if quotes are plain text here.'


class DelimitedFile:
    def __init__(self, path: Path, options: Options, compression: str | None) -> None:
        self.path = path
        self._options = options
        self._opener: Callable[..., TextIO] = LIBRARIES[compression].open if compression else open
        csv.field_size_limit(2**31 - 1)
        self.names, self.delimiter, self._header_lines = self._find_header()

    @contextmanager
    def records(self, database: Database) -> Iterator[str]:
        """Yields SQL for a relation of text columns. Where a record ends early, its cells are null and not empty."""
        # DuckDB takes only one kind of line ending in a file, and few encodings, so it gets a clean copy.
        body = database.scratch / "body.csv"
        with self._body() as text, body.open("w", encoding="utf-8", newline="\n") as copy:
            shutil.copyfileobj(text, copy)
            copy.write("\n")
        columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(self.names)))
        quote = literal('"' if self._options.quotes else "")
        yield f"""read_csv(
            {file_literal(body)}, columns = {{{columns}}}, delim = {literal(self.delimiter)}, new_line = '\\n',
            quote = {quote}, escape = {quote}, auto_detect = false, header = false, hive_partitioning = false,
            null_padding = true, nullstr = chr(10), allow_quoted_nulls = false, parallel = false,
            max_line_size = {_LONGEST_RECORD})"""
        body.unlink()

    def place(self, record: int) -> str:
        """Returns a record's file and line. DuckDB does not count lines, so the file is read again, on errors only."""
        line, _ = next(islice(self._numbered(), record - 1, None))
        return f"{self.path}:{line}"

    def unreadable(self, cause: str) -> PctrError:
        """Builds the error for a file that DuckDB could not read, by finding the record that it stopped at."""
        width = len(self.names)
        last_named = max(index for index, name in enumerate(self.names) if name)
        for line, cells in self._numbered(strict=True):
            if sum(len(cell.encode()) + 1 for cell in cells) > _LONGEST_RECORD:
                return PctrError(f"{self.path}:{line}: the row is over 2 MB. Shorten it, or close its open quote.")
            if any(cells[width:]) or (len(cells) <= last_named and any(map(str.strip, cells))):
                return PctrError(
                    f"{self.path}:{line}: the row has {counted(len(cells), 'cell')} and the header has {width}. "
                    f"Give it a cell for each column, with quotes around any that holds {self.delimiter!r}."
                )
        return PctrError(f"{self.path}: {cause}. Export the table again as CSV.")

    def _find_header(self) -> tuple[list[str], str, int]:
        """Returns the names, the delimiter and the number of lines through the header.

        The header is the first line that holds the most of the columns that the user named, with any delimiter.
        """
        wanted = set(map(canonical, self._options.roles.values()))
        with self._open() as text:
            lines = list(islice(text, _HEADER_WITHIN_LINES))
        best, most = None, 0
        for start in range(len(lines)):
            for delimiter in _DELIMITERS:
                cells, length = next(self._split(iter(lines[start:]), delimiter))
                names = list(map(canonical, cells))
                if (found := len(wanted.intersection(names))) > most:
                    best, most = (names, delimiter, start + length), found
                if best and most == len(wanted):
                    return best
        if best:
            return best
        first = next((line.strip() for line in lines if line.strip()), None)
        if first is None:
            raise PctrError(f"{self.path}: the file is empty. A table needs a header and a row for each impression.")
        raise PctrError(
            f"{self.path}: no line near the top names any of {listed(sorted(wanted))}. The first holds "
            f"{listed(re.split(f'[{_DELIMITERS}]', first))}. Check the names and --encoding, or add a header."
        )

    def _numbered(self, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yields each record below the header, with the line that it starts on."""
        line = self._header_lines + 1
        with self._body() as text:
            try:
                for cells, lines_read in self._split(text, self.delimiter, strict=strict):
                    if cells:
                        yield line, cells
                    line = self._header_lines + lines_read + 1
            except csv.Error:
                raise PctrError(f"{self.path}:{line}: a quote does not end with its cell. {_QUOTE_ADVICE}") from None

    def _split(self, lines: Iterator[str], delimiter: str, *, strict: bool = False) -> Iterator[tuple[list[str], int]]:
        quote = '"' if self._options.quotes else None
        reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict)
        return ((cells, reader.line_num) for cells in reader)

    @contextmanager
    def _body(self) -> Iterator[TextIO]:
        with self._open() as text:
            for _ in range(self._header_lines):
                text.readline()
            yield text

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        path, encoding = self.path, self._options.encoding
        try:
            with self._opener(path, "rt", encoding=encoding) as text:
                yield text
        except UnicodeError:
            raise PctrError(
                f"{path}: the file is not {encoding.removesuffix('-sig')} text. "
                "Name its encoding, such as --encoding cp1252 or --encoding utf-16."
            ) from None
        except DAMAGE:
            raise PctrError(f"{path}: the compressed data is damaged or cut short. Copy the file again.") from None
