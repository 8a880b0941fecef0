import gzip
import json
import tracemalloc
from functools import partial

import pytest

from pipeline.config.limits import MAX_EVENT_BYTES
from pipeline.errors import PctrError
from pipeline.storage.compression import zstd
from pipeline.storage.event_folder import EventFolder
from tests.ingest.parsing import request

COMPRESS = {"": bytes, ".gz": partial(gzip.compress, compresslevel=1), ".zst": zstd.compress}
LINES = [request(request_id=number) for number in range(1000)]
TEXT = b"\n".join(LINES) + b"\n"


@pytest.fixture
def folder_with(tmp_path):
    def write(content, suffix=""):
        (tmp_path / f"requests.jsonl{suffix}").write_bytes(content)
        (tmp_path / "impressions.jsonl").touch()
        (tmp_path / "engagements.jsonl").touch()
        return tmp_path

    return write


def parts_of(folder):
    return EventFolder(folder).read(lambda _: None)


def lines_of(folder):
    return [part.texts.record(index) for part in parts_of(folder) for index in range(len(part.texts.starts))]


@pytest.mark.parametrize("suffix", COMPRESS)
def test_every_line_of_a_long_file_comes_whole_and_with_its_number(folder_with, suffix):
    lines = [b"%d " % number * (number % 12) for number in range(1, 150_000)]
    folder, steps = EventFolder(folder_with(COMPRESS[suffix](b"\n".join(lines)), suffix)), []
    parts = list(folder.read(steps.append))
    assert [part.texts.record(index) for part in parts for index in range(len(part.texts.starts))] == lines
    assert len(parts) > 2
    assert parts[-1].place(len(parts[-1].texts.starts) - 1).endswith(f"requests.jsonl{suffix}:149999")
    assert sum(steps) == folder.size


@pytest.mark.parametrize("suffix", [".gz", ".zst"])
def test_a_file_of_several_frames_is_read_to_its_end(folder_with, suffix):
    frames = map(COMPRESS[suffix], [TEXT[:5000], b"", TEXT[5000:]])
    assert lines_of(folder_with(b"".join(frames), suffix)) == LINES


@pytest.mark.parametrize("suffix", COMPRESS)
def test_a_file_of_no_bytes_has_no_lines_whatever_its_name(folder_with, suffix):
    assert lines_of(folder_with(b"", suffix)) == []


@pytest.mark.parametrize("suffix", [".gz", ".zst"])
def test_a_compressed_file_that_is_cut_short_or_is_something_else_is_an_error(folder_with, suffix):
    whole = COMPRESS[suffix](TEXT)
    for content in [*(whole[:size] for size in (1, 9, len(whole) // 2, -1)), whole + whole[:20], whole + b"junk", TEXT]:
        with pytest.raises(PctrError, match=rf"requests\.jsonl\{suffix} is damaged or cut short"):
            lines_of(folder_with(content, suffix))


@pytest.mark.parametrize("suffix", [".gz", ".zst"])
def test_a_compressed_file_with_a_plain_name_gets_one_message(folder_with, suffix):
    with pytest.raises(PctrError, match=rf"Rename it to requests\.jsonl\{suffix}"):
        lines_of(folder_with(COMPRESS[suffix](TEXT)))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_in_a_wide_encoding_gets_one_message(folder_with, encoding):
    with pytest.raises(PctrError, match=r"requests\.jsonl is in UTF-16 or UTF-32\. Save it as UTF-8"):
        lines_of(folder_with(TEXT.decode().encode(encoding)))


@pytest.mark.parametrize("first", [b"\xff\xfe{", bytes(100)])
def test_a_first_line_of_rubbish_is_only_a_line(folder_with, first):
    assert lines_of(folder_with(first + b"\n" + TEXT)) == [first, *LINES]


def test_lines_at_the_limit_stay_whole_wherever_they_fall(folder_with):
    lines = [b"first", *[b"x" * MAX_EVENT_BYTES] * 5]
    assert lines_of(folder_with(b"\n".join(lines))) == lines


def test_a_huge_line_costs_little_memory_and_is_still_seen_to_be_too_long(folder_with):
    folder = folder_with(zstd.compress(b"before\n" + b"x" * (100 << 20) + b"\nafter"), ".zst")
    tracemalloc.start()
    before, huge, after = lines_of(folder)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (before, len(huge) > MAX_EVENT_BYTES, after) == (b"before", True, b"after")
    assert peak < 30 << 20


def test_tiny_lines_come_a_bounded_number_at_a_time(folder_with):
    sizes = [len(part.texts.starts) for part in parts_of(folder_with(b"\n" * 1_000_000))]
    assert (sum(sizes), max(sizes) < 100_000) == (1_000_000, True)


def test_a_folder_needs_exactly_one_file_for_each_stream(folder_with):
    folder = folder_with(b"")
    (folder / "engagements.jsonl").unlink()
    with pytest.raises(PctrError, match=r"has no engagements\.jsonl"):
        EventFolder(folder)
    with pytest.raises(PctrError, match=r"both requests\.jsonl and requests\.jsonl\.gz"):
        EventFolder(folder_with(b"", ".gz"))
    with pytest.raises(PctrError, match="is not a folder"):
        EventFolder(folder / "requests.jsonl")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Obj\x01\x04\x14avro.codec", "is an Avro container file"),
        (b"PAR1\x15\x04", "is Parquet"),
        (b"[" + b",".join(LINES) + b"]", "holds one JSON list"),
        (b"\xef\xbb\xbf[\r\n" + b",\r\n".join(LINES) + b"\r\n]\r\n", "holds one JSON list"),
        (json.dumps(json.loads(LINES[0]), indent=2).encode(), "take several lines each"),
        (b"\r".join(LINES), "end in a carriage return alone"),
        ('{"uid": 1}'.encode("utf-16"), "is in UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_in_another_form_gets_one_message(folder_with, content, message):
    with pytest.raises(PctrError, match=message):
        lines_of(folder_with(content))


def test_a_first_line_in_another_form_is_only_a_line(folder_with):
    assert lines_of(folder_with(b"[{}]\n" + TEXT)) == [b"[{}]", *LINES]


def test_a_file_with_nearly_the_right_name_is_pointed_out(folder_with):
    folder = folder_with(b"")
    (folder / "impressions.jsonl").rename(folder / "Impression-1.ndjson")
    with pytest.raises(PctrError, match=r"If Impression-1\.ndjson is JSON lines, rename it"):
        EventFolder(folder)
