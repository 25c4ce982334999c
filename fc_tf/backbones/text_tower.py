"""SigLIP's text tower, which puts a sentence among the features of the images that it describes."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer

from fc_tf.backbones import hub, vit_tensors
from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.entry import VitShape
from fc_tf.backbones.vit import Transformer
from fc_tf.backbones.weights import assign, blaming, locate_weights, read_checkpoint
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import seeded

LENGTH = 64
_END, _PADDING = 1, 0
_VOCABULARY = "tokenizer.json"
_TABLES = "text_model.embeddings."


class TextTower:
    """Of a checkpoint whose towers have one shape, and SigLIP 2's vocabulary."""

    def __init__(self, backbone: BackboneSettings) -> None:
        shape, path = backbone.entry.shape, locate_weights(backbone.backbone, backbone.weights)
        assert path and isinstance(shape, VitShape)
        self._path = path
        self._tokenizer = Tokenizer.from_file(str(_vocabulary(backbone, path))).compile()
        self.network = _network(shape)
        with blaming(path, backbone.backbone):
            tensors = read_checkpoint(path, skip=("vision_model.", "logit_", _TABLES))
            vit_tensors.for_text(tensors, shape)
            assign([self.network], tensors)

    def token_ids(self, text: str) -> list[int]:
        ids = [i for i in self._tokenizer.encode(text).ids if i not in (_END, _PADDING)]
        return [*ids[: LENGTH - 1], _END, *[_PADDING] * LENGTH][:LENGTH]

    def inputs(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """What `network` takes. Only the rows needed are read: the whole table is 800 MB."""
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


@seeded()
def _network(shape: VitShape) -> keras.Model:
    transformer = Transformer(shape, "zeros")
    x = inputs = keras.Input((LENGTH, shape.width))
    for index in range(shape.blocks):
        x = transformer.block(x, index, first_only=index == shape.blocks - 1)
    return keras.Model(
        inputs, transformer.dense(transformer.norm(x, "layernorm"), shape.width, "head")
    )
