"""A sentence model on onnxruntime, from the Hugging Face hub or a folder."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from augments.core.errors import ConfigError

# Official onnxruntime builds send telemetry to Microsoft, unless this is set before the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime  # type: ignore[import-untyped]

Vectors = NDArray[np.float32]
_MAX_TOKENS = 256


class Embedder:
    def __init__(self, model: Path, tokenizer: Path) -> None:
        options = onnxruntime.SessionOptions()
        # Idle threads would otherwise spin, on cores that the agent's commands need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        vocabulary = json.loads(tokenizer.read_bytes())["model"]
        self._unknown = vocabulary.get("unk_id", self._tokenizer.token_to_id(vocabulary.get("unk_token") or ""))
        with model.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(tokenizer.read_bytes())
        self.key = digest.hexdigest()[:16]
        """A hash of the model's files, since the model behind a hub name or a folder can change."""
        self.width = len(self.embed("a"))

    def embed(self, text: str) -> Vectors:
        """A unit vector, or zeros for text that the model cannot read."""
        read = self._tokenizer.encode(text, padding=None, truncation=Truncation(_MAX_TOKENS)).ids
        ids = np.array([read], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        [tokens] = self._session.run(None, {name: feed[name] for name in self._inputs})[0]
        vector: Vectors = np.atleast_2d(tokens).mean(axis=0).astype("<f4")
        # An English model reads all Thai as one unknown token, so any two Thai notes would look identical.
        words = read[1:-1]  # without the start and end tokens
        if words.count(self._unknown) * 3 >= len(words) or not (length := np.linalg.norm(vector)):
            return np.zeros_like(vector)
        return vector / length


@lru_cache(maxsize=2)
def load_embedder(model: str | Path) -> Embedder:
    """A folder, or a hub name. The hub is asked only for a file that its cache lacks."""
    try:
        if isinstance(model, Path):
            return Embedder(_in_folder(model, "onnx/model.onnx", "model.onnx"), _in_folder(model, "tokenizer.json"))
        return Embedder(_from_hub(model, "onnx/model.onnx"), _from_hub(model, "tokenizer.json"))
    except Exception as error:  # the three libraries share no narrower class
        raise ConfigError(f"cannot load the embedding model {model}: {error}") from error


def _in_folder(folder: Path, *names: str) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise FileNotFoundError(f"it has no {' or '.join(names)}")


def _from_hub(model: str, name: str) -> Path:
    cached = try_to_load_from_cache(model, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, name))
