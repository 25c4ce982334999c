"""SigLIP's text tower, which puts a sentence among the features of the images that it describes."""

from collections.abc import Sequence
from functools import partial

import keras
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer

from fc_tf.backbones import hub, vit_tensors
from fc_tf.backbones.entry import BackboneEntry, VitShape
from fc_tf.backbones.vit import Transformer
from fc_tf.backbones.weights import load_weights

LENGTH = 64
_END, _PADDING = 1, 0
_TABLES = "text_model.embeddings."


class TextTower:
    """Of a checkpoint whose towers have one shape, and SigLIP 2's vocabulary."""

    def __init__(self, entry: BackboneEntry) -> None:
        shape = entry.shape
        assert entry.checkpoint and isinstance(shape, VitShape)
        self._path = hub.fetch(entry.checkpoint, hub.WEIGHTS)
        vocabulary = hub.fetch(entry.checkpoint, "tokenizer.json")
        self._tokenizer = Tokenizer.from_file(str(vocabulary)).compile()
        self.network = _network(shape)
        adapt = partial(vit_tensors.for_text, shape=shape)
        skip = ("vision_model.", "logit_", _TABLES)
        load_weights(entry.name, self._path, [self.network], adapt, skip)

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


def _network(shape: VitShape) -> keras.Model:
    transformer = Transformer(shape, "zeros")
    x = inputs = keras.Input((LENGTH, shape.width))
    for index in range(shape.blocks):
        x = transformer.block(x, index, first_only=index == shape.blocks - 1)
    return keras.Model(
        inputs, transformer.dense(transformer.norm(x, "layernorm"), shape.width, "head")
    )
