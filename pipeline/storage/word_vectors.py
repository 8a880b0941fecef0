"""Finds the word vectors that settings name: in a file, or in a static embedding model."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.features.settings import FeatureSettings
from pipeline.features.word_vectors import MAX_WORDS, LoadedName, Vectors
from pipeline.model.unread_settings import require_all_read
from pipeline.native.kernels import Array
from pipeline.storage.word2vec import read_word2vec

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".txt", ".vec", ".bin", ".gz", ".w2v", ".zip")


def ready_to_learn(settings: Settings, names: Iterable[str] | None = None) -> Settings:
    """Checks every model's settings, and loads the word vectors of those named: by default, of all."""
    require_all_read(settings)
    for name in settings.models:
        FeatureSettings.of(settings, name)
    models = dict(settings.models)
    loaded: dict[str, LoadedName] = {}
    for name in models if names is None else names:
        if source := models[name].word_vectors:
            if source not in loaded:
                loaded[source] = load_vectors(f"models.{name}.word_vectors", source)
            models[name] = replace(models[name], word_vectors=loaded[source])
    return replace(settings, models=models)


def load_vectors(place: str, source: str) -> LoadedName:
    """`place` is where the source was named, for errors."""
    loaded = LoadedName(source)
    try:
        loaded.vectors = Vectors.of(_entries(source))
    except OSError as error:
        raise PctrError(f"{place}: {source!r}: {error.strerror or error}.") from None
    except PctrError as error:
        raise PctrError(f"{place}: {source!r}: {error}") from None
    return loaded


def _entries(source: str) -> Iterator[tuple[str, Array]]:
    path = Path(source)
    is_on_hub = _HUB_NAME.fullmatch(source) and not path.exists() and not source.endswith(_FILE_SUFFIXES)
    return _read_model(source) if is_on_hub or path.is_dir() else read_word2vec(path)


def _read_model(source: str) -> Iterator[tuple[str, Array]]:
    """Base features hold words as hashes, which cannot be split into pieces. So only whole-word tokens are of use."""
    try:
        from model2vec import StaticModel
    except ImportError:
        raise PctrError("it is no file, and to load a model you need: pip install 'pctr[vectors]'.") from None
    try:
        model = StaticModel.from_pretrained(source, force_download=False)
    except Exception as error:  # The hub's client, the tokeniser and safetensors each have errors of their own.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise PctrError(f"it is no file, and does not load as a model2vec model: {cause}.") from None
    tokens = model.tokenizer.decode_batch([[token] for token in range(len(model.tokens))])
    words = [word for word in dict.fromkeys(map(str.strip, tokens)) if word[:1].isalnum()][:MAX_WORDS]
    return zip(words, model.encode(words, normalize=False) if words else (), strict=True)
