import numpy as np
import pytest
from scipy.special import softmax

from fc_tf.evaluation.probes import Examples
from fc_tf.inference.linear import fit_classifier


@pytest.mark.parametrize(("classes", "separation"), [(2, 1.5), (5, 2), (5, 0)])
def test_accuracy_and_probabilities_hold_on_fresh_examples(classes, separation):
    labels = np.arange(2300) % classes
    features = separation * np.eye(60)[labels] + np.random.default_rng(0).normal(size=(2300, 60))
    classifier, validation = fit_classifier(Examples(features[:300], labels[:300]))
    probabilities = softmax(classifier.logits(features[300:]), axis=1)
    accuracy = np.mean(probabilities.argmax(axis=1) == labels[300:])
    assert validation.accuracy == pytest.approx(accuracy, abs=0.07)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.07)
