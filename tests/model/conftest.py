import keras
import numpy as np
import pytest
from image_files import scene

from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.catalog import BACKBONES
from fc_tf.backbones.entry import Checkpoint, VitShape, vit
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.model.card import Card
from fc_tf.model.extractor import PretrainedExtractor
from fc_tf.model.feature_cache import FeatureCache
from fc_tf.model.head import LinearHead
from fc_tf.model.joined import Branch, JoinedExtractor
from fc_tf.model.model import Model
from fc_tf.model.trunk import Trunk

TINY = {"tiny_siglip": (False, 32), "tiny_dino": (True, 24)}


@pytest.fixture(scope="session")
def scenes():
    return np.stack([scene(seed, 32, 32) for seed in range(3)])


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    """Made as `fit`'s default is, of two small transformers whose every weight is random."""
    rng = np.random.default_rng(0)

    def shaken(model):
        model.set_weights([w + rng.normal(0, 0.05, w.shape) for w in model.get_weights()])
        return model

    with pytest.MonkeyPatch.context() as patch:
        branches = []
        for name, (class_token, size) in TINY.items():
            shape = VitShape(32, heads=2, blocks=2, patch=4, hidden=48, class_token=class_token)
            patch.setitem(BACKBONES, name, vit(name, Checkpoint(f"tests/{name}", "1"), shape, size))
            whole = PretrainedExtractor(BackboneSettings(name, size))
            whole.backbone = whole.settings.build_with(None)
            *_, last = map(shaken, whole.backbone.stages)
            branches.append(Branch(Trunk(whole), shaken(keras.models.clone_model(last))))
        extractor = JoinedExtractor(branches)
        head = LinearHead(rng.normal(0, 0.1, 320), rng.normal(0, 0.3, (320, 3)), np.arange(3.0))
        card = Card(("a", "b", "c"), extractor.blocks)
        cache = FeatureCache(tmp_path_factory.mktemp("cache"))
        yield Model(Preprocess(32), extractor, head, card, cache=cache)


@pytest.fixture(scope="module")
def joined_folder(joined, tmp_path_factory):
    joined.save(folder := tmp_path_factory.mktemp("joined") / "model")
    return folder
