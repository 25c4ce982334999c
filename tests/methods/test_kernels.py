import pytest
import toy

from fc_tf.backbones import entry
from fc_tf.backbones.entry import VitShape
from fc_tf.backbones.vit import vit
from fc_tf.methods.losses import cross_entropy
from fc_tf.methods.metareg import MetaRegLastLayer
from fc_tf.methods.network import Network, read
from fc_tf.methods.tf_cnn import TfCnn


@pytest.fixture(scope="module")
def network():
    """DINOv2, narrowed and cut to one block."""
    shape = VitShape(width=12, heads=6, blocks=1, patch=14, hidden=48, **entry.DINOV2)
    backbone = vit(entry.Architecture("vit", shape), 14, 3, blank=False)
    return Network(backbone, [tuple("abc")], 0, cross_entropy)


def test_metareg_last_layer_penalises_a_kernel_and_not_the_last_norms_shift(network):
    config = toy.config(method="metareg_last_layer")
    (index,) = MetaRegLastLayer(network, toy.benchmark().sources, config).penalised()
    assert "mlp.fc2" in network.extractor_variables[index].path


def test_tf_cnn_gives_sources_their_own_kernels_and_shares_everything_else(network):
    method = TfCnn(network, toy.benchmark().sources, toy.config(method="tf_cnn"))
    factors = read(method.groups["factors"].variables)
    (shared,) = method.compose(factors, None)
    pairs = zip(network.extractor_variables, shared, strict=True)
    composed = [v.path for v, weight in pairs if not any(weight is factor for factor in factors)]
    layers = {path.split("/")[-2].rpartition(".")[2] for path in composed}
    assert layers == {"projection", "query", "key_value", "dense", "fc1", "fc2"}
