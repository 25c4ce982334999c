"""The vocabulary and weights of SigLIP's text tower, which `model.engines.vit` runs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer

from fc_tf.backbones import hub, vit_tensors
from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.entry import Tensors, VitShape
from fc_tf.backbones.weights import blaming, locate_weights, read_checkpoint
from fc_tf.utils.errors import UserError

LENGTH = 64
_END, _PADDING = 1, 0
_VOCABULARY = "tokenizer.json"
_TABLES = "text_model.embeddings."


class TextTower:
    """Of a checkpoint whose towers have one shape, and SigLIP 2's vocabulary."""

    def __init__(self, backbone: BackboneSettings) -> None:
        shape, path = backbone.entry.shape, locate_weights(backbone.backbone, backbone.weights)
        assert path and isinstance(shape, VitShape)
        self._path, self._name, self._shape = path, backbone.backbone, shape
        self._tokenizer = Tokenizer.from_file(str(_vocabulary(backbone, path))).compile()

    def tensors(self) -> Tensors:
        with blaming(self._path, self._name):
            tensors = read_checkpoint(self._path, skip=("vision_model.", "logit_", _TABLES))
            vit_tensors.for_text(tensors, self._shape)
        return tensors

    def token_ids(self, text: str) -> list[int]:
        ids = [i for i in self._tokenizer.encode(text).ids if i not in (_END, _PADDING)]
        return [*ids[: LENGTH - 1], _END, *[_PADDING] * LENGTH][:LENGTH]

    def inputs(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """What the first block takes. Only the rows needed are read: the whole table is 800 MB."""
        with safe_open(self._path, "numpy") as file:
            table = file.get_slice(f"{_TABLES}token_embedding.weight")
            words = [[table[i : i + 1][0] for i in self.token_ids(text)] for text in texts]
            embedded = np.array(words) + file.get_tensor(f"{_TABLES}position_embedding.weight")
        # The last token stands for the sentence, and a block can answer for its first alone.
        return np.roll(embedded, 1, axis=1)


def _vocabulary(backbone: BackboneSettings, weights: Path) -> Path:
    if checkpoint := backbone.checkpoint:
        return hub.fetch(checkpoint, _VOCABULARY)
    if not (beside := weights.with_name(_VOCABULARY)).is_file():
        raise UserError(f"{beside} is missing; copy it from where {weights.name} came from")
    return beside
