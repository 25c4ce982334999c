import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.utils.class_weight import compute_sample_weight

from fc_tf.model.head import LinearHead, side_by_side
from fc_tf.model.head_fitting import HeadSettings, fit_head, temperature


@pytest.mark.parametrize("count", [12, 200])
def test_ridge_is_scikit_learns_on_standardised_features(count):
    rng = np.random.default_rng(0)
    labels = np.r_[0, 1, 2, rng.choice(3, count - 3, p=[0.7, 0.2, 0.1])]
    features = 5 + rng.normal(size=(count, 20))
    scaled = features / np.sqrt(features.var(axis=0).sum())
    ridge = Ridge(alpha=2).fit(scaled, np.eye(3)[labels], compute_sample_weight("balanced", labels))
    head = fit_head(features, labels, 3, HeadSettings("ridge", penalty=2))
    np.testing.assert_allclose(head.logits(features), ridge.predict(scaled), atol=1e-6)


def test_the_temperature_undoes_a_known_factor():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 4))
    labels = rng.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)
    assert temperature(logits / 5, labels, (0.1, 50)) == pytest.approx(5, rel=0.06)


def test_heads_side_by_side_add_their_logits():
    rng = np.random.default_rng(0)
    heads = [LinearHead(*(rng.normal(size=s) for s in (n, (n, 3), 3))) for n in (4, 6)]
    features = rng.normal(size=(5, 10))
    expected = heads[0].logits(features[:, :4]) + heads[1].logits(features[:, 4:])
    np.testing.assert_allclose(side_by_side(heads).logits(features), expected, atol=1e-5)


@pytest.mark.parametrize("pairs", [5, 50])
def test_ignored_moves_add_their_second_moment_to_the_penalty(pairs):
    rng, labels = np.random.default_rng(1), np.arange(30) % 3
    features, moves = rng.normal(size=(30, 20)), rng.normal(size=(pairs, 20))
    scaled = (features - features.mean(axis=0)) / np.sqrt(features.var(axis=0).sum())
    penalty = 2 * (np.eye(20) + 30 * moves.T @ moves / np.sum(moves**2))
    kernel = np.linalg.solve(scaled.T @ scaled + penalty, scaled.T @ np.eye(3)[labels])
    head = fit_head(features, labels, 3, HeadSettings("ridge", penalty=2), ignored=moves)
    np.testing.assert_allclose(head.logits(features), scaled @ kernel + 1 / 3, atol=1e-6)
