"""The steps of an import, in order."""

from collections.abc import Sequence
from pathlib import Path

import duckdb

from pipeline.errors import PctrError
from pipeline.importer.folder import draft_of
from pipeline.importer.join_counts import count_joins
from pipeline.importer.lines import write_events
from pipeline.importer.options import Options
from pipeline.importer.plan import Choices, make_plan
from pipeline.importer.summary import describe_columns, describe_events
from pipeline.importer.table import column_names, find_paths, open_files, stage
from pipeline.storage.duck import open_database
from pipeline.system.progress import Progress
from pipeline.times import Duration


def convert(
    patterns: Sequence[str], output: Path, options: Options, label_window: Duration, progress: Progress
) -> list[str]:
    """Writes the event folder, and returns the lines of a summary for the user."""
    paths = find_paths(patterns)
    try:
        with draft_of(output, overwrite=options.overwrite) as (draft, scratch), open_database(scratch) as database:
            files = open_files(paths, database, options)
            choices = Choices.resolve(column_names(files[0]), options, str(paths[0]))
            with progress("Reading rows", len(files)) as advance:
                table = stage(files, database, advance)
            with progress("Checking columns", len(table.cells)) as advance:
                plan = make_plan(table, choices, options, advance)
                join_counts = count_joins(table, choices, plan, label_window)
            with progress("Writing events", 1) as advance:
                write_events(table, plan, draft, advance)
    except duckdb.IOException as error:
        raise PctrError(
            f"{output}: {str(error).splitlines()[0]}. Free some space, or choose another --output."
        ) from None
    except duckdb.OutOfMemoryException:
        raise PctrError(
            f"{paths[0]}: the import ran out of memory or scratch space. Import fewer rows or columns at a time."
        ) from None
    return [*describe_columns(table, choices, plan), *describe_events(join_counts, output, label_window)]
