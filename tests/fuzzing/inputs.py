"""Fuzz targets for the input that other programs write."""

import codecs
import gzip
import struct
import tempfile
from collections import Counter
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import numpy as np
import orjson
from aiokafka.errors import CorruptRecordException

from pipeline.config.settings import Mappings, RequestMapping, Settings, Topics
from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.ingest.mapping import Mapper
from pipeline.ingest.parse import parse
from pipeline.ingest.rejections import explain
from pipeline.ingest.schema_registry import as_json
from pipeline.ingest.step import Ingest, Selection
from pipeline.ingest.validation import VALID
from pipeline.join.by_user import EventBatch, by_user
from pipeline.model.learner import ModelSpec
from pipeline.runtime.record_batches import FetchResponse
from pipeline.scoring.scores import score_stream
from pipeline.storage.word_vectors import load_vectors
from pipeline.times import FOREVER
from pipeline.training.versions import LoadedModel
from pipeline.types.events import REQUESTS
from pipeline.types.raw_records import RawRecords
from tests.features.worlds import settings_for
from tests.fuzzing.mutators import SEPARATOR, add_event, any_bytes, mutator, replace_scalar
from tests.fuzzing.target import USES_EVERY_SETTING, Target, score
from tests.ingest.generating import damaged, is_json
from tests.ingest.parsing import NOW_MS
from tests.runtime.test_record_batches import batch_of, marker, sealed, value
from tests.support import mapped, specimens

_BATCH_HEADER_BYTES = 61
_NOT_JSON = ("not_json", "empty", "avro", "protobuf")


def events() -> Target:
    loaded, specimen = specimens.prior(), specimens.delivery()
    ingest = Ingest(["click"], Selection(), Counter())

    def run(data: bytes) -> None:
        records = data.split(SEPARATOR)
        texts, codes = as_json(RawRecords.of(records)), {}
        for stream in range(len(STREAMS)):
            for parsed, _, rejections, *_ in ingest.step(texts, stream, NOW_MS):
                for number, reason in rejections:
                    codes[number] = reason.code
                    assert reason.text.encode().endswith(b".")
                for _, routed in by_user(parsed, 2):
                    EventBatch.unpack(specimen._replace(events=routed).pack())
        for number in range(len(records)):
            if (code := codes.get(number)) != "too_nested":
                assert (code not in _NOT_JSON) == is_json(texts.record(number).removeprefix(codecs.BOM_UTF8))
        for scored in score_stream({"default": loaded}, texts, np.full(len(records), NOW_MS), Selection(), 2):
            list(map(orjson.loads, scored.records))
        with suppress(PctrError):
            score(loaded, records[-1])

    seeds = [files("pctr_topics").joinpath(f"{stream}.example.json").read_bytes() for stream in STREAMS]
    seeds.append(mapped.framed(seeds[1]))
    return Target(run, mutator(add_event, damaged, replace_scalar, replace_scalar), seeds)


def mapping() -> Target:
    """Fuzzes two mappings: one that routes the records of a shared topic, and one that reads flat records."""
    flat = RequestMapping(ads=".", user=("who.*", "at=meta.at"), features=("slate.0.*",), position="place|slot")
    topics = Topics(requests="all", impressions="all", engagements="all")
    mappers = [
        Mapper(Settings(mapping=mapped.MAPPING, topics=topics)),
        Mapper(
            Settings(
                mapping=Mappings(
                    user_id="who.id",
                    request_id="auction",
                    ad_id="slate.0.creative",
                    timestamp="meta.at",
                    requests=flat,
                )
            )
        ),
    ]

    def run(data: bytes) -> None:
        records = data.split(SEPARATOR)
        for mapper in mappers:
            result = mapper.translate(RawRecords.of(records), REQUESTS)
            claimed = {number for part in result.by_stream for number in part.numbers.tolist()}
            assert sorted([*claimed, *result.unclaimed.tolist()]) == list(range(len(records)))
            for part in result.by_stream:
                for parsed in parse(part.texts, part.stream, NOW_MS):
                    for index, verdict in enumerate(parsed.verdicts, parsed.first):
                        if verdict["fault"] != VALID:
                            number, reason = part.trace_back(index, explain(verdict, part.texts.record(index)))
                            assert reason.text.encode().endswith(b".")
                            assert number == part.numbers[index]

    seeds = [mapped.theirs(stream, orjson.loads(event)) for stream, event in specimens.STORY]
    seeds += mapped.framed(seeds[0]), mapped.PAGE_VIEW, SEPARATOR.join(seeds)
    return Target(run, mutator(damaged, replace_scalar, replace_scalar), seeds)


def fetches() -> Target:
    """Fuzzes a fetch response of one record batch and a marker. The batch's length and CRC are made valid."""

    def run(data: bytes) -> None:
        batch = bytearray(data.ljust(_BATCH_HEADER_BYTES, b"\0"))
        batch[8:12] = struct.pack(">i", len(batch) - 12)
        answer = FetchResponse(sealed(batch) + marker(9, 7, commit=False), [(7, 5)], 0)
        with suppress(CorruptRecordException, PctrError):
            records = answer.take(1 << 20, FOREVER)
            for index, (_, content, headers) in enumerate(records.messages()):
                record = records.record(index)
                assert (record.value or b"", record.headers) == (bytes(content), headers)

    records = [(1, b"key", b"value" * 30, [("h", b"1"), ("é", None)]), (2, None, None, []), (3, b"", b"", [])]
    seeds = [*(batch_of(0, records, codec=codec) for codec in range(5)), value(5, b"v", 7), marker(6, 7, commit=True)]
    return Target(run, mutator(damaged, any_bytes), seeds)


def vectors() -> Target:
    """Fuzzes a word2vec file, in each of its formats."""
    folder = tempfile.TemporaryDirectory(prefix="pctr-fuzz-")

    def run(data: bytes) -> None:
        file = Path(folder.name, "vectors")
        file.write_bytes(data)
        try:
            loaded = load_vectors("the file", str(file))
        except PctrError as error:
            assert str(error).isprintable()  # noqa: PT017 (this is no test)
            return
        score(LoadedModel(ModelSpec.of(settings_for(bits=10, word_vectors=loaded), "default")), USES_EVERY_SETTING)

    text = "tea 0.5 -1\nchai 4e-1 -1\n東京 0 1\n".encode()
    binary = b"2 2\n" + b"".join(word + np.array([0.3, -1], "<f4").tobytes() for word in (b"tea ", b"\nchai "))
    return Target(run, mutator(damaged, replace_scalar), [text, b"3 2\n" + text, binary, gzip.compress(text)])
