import gzip
import sys

import numpy as np
import pytest

from pipeline.errors import PctrError
from pipeline.features import word_vectors as limits
from pipeline.features.word_vectors import Vectors
from pipeline.model.learner import ModelSpec
from pipeline.storage.word_vectors import load_vectors, ready_to_learn
from tests.features.worlds import settings_for

WORDS = ["bike", "café", "東京", "New_York", "7"]
ROWS = np.random.default_rng(0).normal(size=(len(WORDS), 3)).astype("<f4")
EXPECTED = Vectors.of(zip(WORDS, ROWS, strict=True))
HEADER = b"5 3\n"
TEXT = "".join(f"{word} {' '.join(map(str, row))} \n" for word, row in zip(WORDS, ROWS, strict=True)).encode()


def binary(after_row, rows=ROWS):
    return HEADER + b"".join(f"{w} ".encode() + row.tobytes() + after_row for w, row in zip(WORDS, rows, strict=True))


def read(tmp_path, content):
    (tmp_path / "vectors").write_bytes(content)
    return load_vectors("here", str(tmp_path / "vectors")).vectors


FORMS = {
    "text": HEADER + TEXT,
    "no header": TEXT,
    "from Windows": b"\xef\xbb\xbf" + (HEADER + TEXT + b"\n").replace(b"\n", b"\r\n"),
    "tabs": TEXT.replace(b" ", b"\t"),
    "binary": binary(b"\n"),
    "binary with no newlines": binary(b""),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("store", [bytes, gzip.compress])
def test_every_form_of_a_file_gives_the_same_vectors(tmp_path, form, store):
    assert read(tmp_path, store(FORMS[form])) == EXPECTED


def test_binary_is_told_from_text_whatever_its_floats_look_like(tmp_path):
    for seed in range(300):
        rows = np.random.default_rng(seed).normal(size=ROWS.shape).astype("<f4")
        assert read(tmp_path, binary(b"\n", rows)) == Vectors.of(zip(WORDS, rows, strict=True)), seed


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it holds no vectors"),
        (b"a 1 2\nb 1\n", "line 2 has 1 numbers, not 2"),
        (b"a 1 2\nb 1 2 3\n", "line 2 has 3 numbers, not 2"),
        (b"2 2\na 1,5 2\nb 1 2\n", "line 2 has '1,5' where a finite number should be"),
        (b"a 1 2\nb nan 2\n", "line 2 has 'nan'"),
        (b"a 1 2\nb 1e99 2\n", "line 2 has '1e99'"),
        (b"a 0 0\n", "its numbers are all 0"),
        (b"a 1\n", "a vector has 1 numbers"),
        (b"9 3\n" + TEXT, "promises 9 words, and there are 5"),
        (binary(b"\n")[:-5], "cut short"),
        (gzip.compress(TEXT)[:-20], "cut short"),
        (TEXT.decode().encode("utf-16"), "in UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(PctrError) as raised:
        read(tmp_path, content)
    assert cause in str(raised.value)
    assert str(raised.value).isprintable()


def test_only_the_commonest_words_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 2 * 3)
    assert read(tmp_path, TEXT + b"broken\n") == Vectors.of(zip(WORDS[:2], ROWS, strict=False))


def test_a_missing_file_is_not_looked_for_on_the_hub_nor_needed_to_score():
    settings = settings_for(word_vectors="data/vectors.txt")
    with pytest.raises(PctrError, match=r"^models\.default\.word_vectors: 'data/vectors\.txt': No such file"):
        ready_to_learn(settings)
    with pytest.raises(PctrError, match="has not been loaded"):
        ModelSpec.of(settings, "default")
    assert ModelSpec.for_prior(ready_to_learn(settings, ()), "default") == ModelSpec.of(settings_for(), "default")


def test_a_static_model_gives_the_vectors_of_its_whole_words(tmp_path):
    model2vec, tokenizers = pytest.importorskip("model2vec"), pytest.importorskip("tokenizers")
    tokens = ["[PAD]", "[UNK]", "bike", "##s", ",", "café", "tea"]
    rows = np.random.default_rng(0).normal(size=(len(tokens), 8)).astype("f4")
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer, tokenizer.decoder = tokenizers.pre_tokenizers.Whitespace(), tokenizers.decoders.WordPiece()
    model2vec.StaticModel(rows, tokenizer, normalize=True).save_pretrained(tmp_path)
    whole = [(word, rows[vocabulary[word]]) for word in ("bike", "café", "tea")]
    assert load_vectors("here", str(tmp_path)).vectors == Vectors.of(whole)

    (tmp_path / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(PctrError, match="does not load as a model2vec model"):
        load_vectors("here", str(tmp_path))


def test_without_the_extra_a_model_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "model2vec", None)
    with pytest.raises(PctrError, match=r"pip install 'pctr\[vectors\]'"):
        load_vectors("here", "minishlab/potion-base-8M")
