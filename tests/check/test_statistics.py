import numpy as np
import pytest
from scipy.stats import binomtest

from fc_tf.check import promise
from fc_tf.check.drift import Reference

CONFIDENCE = np.linspace(0.3, 1, 2000)


@pytest.mark.parametrize(("right", "wrong"), [(0, 9), (9, 0), (78, 22)])
def test_the_interval_is_exact_and_holds_whatever_was_skipped(right, wrong):
    def exact(right, count):
        return binomtest(right, count).proportion_ci(method="exact")

    plain, skipping = (promise.measured_accuracy(right, wrong, skipped) for skipped in (0, 5))
    assert (plain["low"], plain["high"]) == pytest.approx(exact(right, right + wrong))
    assert skipping["low"] == pytest.approx(exact(right, right + wrong + 5).low)
    assert skipping["high"] == pytest.approx(exact(right + 5, right + wrong + 5).high)


def trials(chance_right, size, count=400):
    """The true accuracy above each sample's threshold, NaN if it accepts nothing; and its share."""
    rng, outcomes = np.random.default_rng(0), []
    for rows in rng.integers(0, len(CONFIDENCE), (count, size)):
        is_right = rng.random(size) < chance_right[rows]
        accepted = promise.threshold(CONFIDENCE, CONFIDENCE[rows], is_right, 0.9) < CONFIDENCE
        outcomes.append(
            (chance_right[accepted].mean() if accepted.any() else np.nan, accepted.mean())
        )
    return np.transpose(outcomes)


@pytest.mark.parametrize("size", [40, 400])
@pytest.mark.parametrize(
    "chance_right",
    [np.full(2000, 0.899), CONFIDENCE, CONFIDENCE[::-1], np.where(CONFIDENCE > 0.8, 1, 0.83)],
    ids=["just short", "calibrated", "backwards", "step"],
)
def test_the_promise_is_broken_in_at_most_a_tenth_of_samples(chance_right, size):
    assert np.mean(trials(chance_right, size)[0] < 0.9) <= promise.RISK


def test_a_good_sample_accepts_most_of_what_is_accurate_enough():
    assert trials(CONFIDENCE**0.25, 400, 50)[1].mean() > 0.65  # The truth allows 0.9.
    assert np.median(trials(np.full(2000, 0.96), 400, 50)[1]) == 1


def test_saturated_probabilities_can_be_accepted():
    confidence = np.repeat([1, 0.6], [70, 30])
    assert 0.6 < promise.threshold(confidence, confidence, confidence == 1, 0.9) < 1


def test_the_labels_that_it_asks_for_would_be_enough():
    sampled, is_right = CONFIDENCE[::200], np.ones(10, bool)
    assert promise.threshold(CONFIDENCE, sampled, is_right, 0.9) == promise.NOTHING
    needed = promise.labels_needed(CONFIDENCE, sampled, is_right, 0.9)
    assert 0.9**needed <= 0.075 < 0.9 ** (needed - 3)
    assert promise.labels_needed(CONFIDENCE, sampled, np.arange(10) < 5, 0.9) is None


class Sources:
    """Six cells in 40 dimensions, whose first block is far larger than its second."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.means, self.scale = self.rng.normal(size=(6, 40)), np.repeat([100, 1], 20)

    def draw(self, cells, offset=0):
        return self.scale * (self.means[cells] + self.rng.normal(size=(len(cells), 40)) + offset)

    def compare(self, cells, offset=0, known=120):
        theirs = np.arange(known) % 6
        return Reference(self.draw(theirs), theirs, (20, 20)).compare(self.draw(cells, offset))


@pytest.mark.parametrize("cells", [[0] * 50, [0, 0, 0, 1, 5] * 100, [2]])
def test_another_mix_of_the_known_images_is_no_drift(cells):
    sources = Sources()
    assert sum(sources.compare(cells).is_real for _ in range(40)) <= 2


def test_a_shift_in_a_small_block_is_found_and_measured():
    sources, offset = Sources(), np.repeat([0, 0.5], 20)
    drift = sources.compare([0, 1] * 50, offset)
    assert drift.is_real and drift.shift == pytest.approx(0.5 / 2**0.5, rel=0.2)
    assert (sources.scale * offset) @ drift.direction > 0
