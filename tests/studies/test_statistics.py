import numpy as np
import pytest
from scipy import stats

from fc_tf.studies import statistics
from fc_tf.studies.plots import indistinct_groups


def test_a_comparison_is_scipys_paired_t_test_on_each_seeds_mean():
    baseline, method = np.random.default_rng(0).uniform(0.8, 0.9, (2, 5, 3))
    expected = stats.ttest_rel(method.mean(axis=1), baseline.mean(axis=1))
    found = statistics.compare({"m": method}, baseline)["m"]
    assert found.difference == pytest.approx(method.mean() - baseline.mean())
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval(0.95)))


def test_holm_steps_down_and_never_reorders():
    adjusted = statistics.holm([0.04, 0.01, 0.03, 0.005, 0.9])
    assert adjusted == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])


def test_verdicts():
    baseline = np.array([[0.5], [0.6], [0.7]])
    noise = np.array([[0.01], [-0.01], [0.0]])
    shifts = {"up": 0.2 + noise, "down": noise - 0.2, "near": 0.01 + noise, "same": 0 * noise}
    found = statistics.compare({name: baseline + by for name, by in shifts.items()}, baseline)
    assert [found[name].verdict for name in ("up", "down")] == ["better", "worse"]
    assert (found["near"].verdict, found["near"].seeds_needed) == ("cannot tell", None)
    assert (found["same"].p_value, found["same"].seeds_needed) == (1, None)


def test_tied_seeds_give_no_interval_and_only_five_seeds_a_forecast():
    def judged(*differences):
        return statistics.compare(
            {"m": np.array(differences)[:, None]}, np.zeros((len(differences), 1))
        )["m"]

    tied = judged(0.0045, 0.0045)
    assert (tied.difference, tied.interval, tied.seeds_needed) == (0.0045, None, None)
    assert tied.verdict.startswith("cannot tell")
    assert judged(0.01, 0.03, -0.01, 0.02).seeds_needed is None
    assert judged(0.01, 0.03, -0.01, -0.02, 0).seeds_needed is None
    five = judged(0.01, 0.03, -0.01, 0.02, 0)
    assert five.verdict == f"cannot tell; about {five.seeds_needed} seeds might"


def test_with_no_true_difference_verdicts_are_rarely_wrong_and_intervals_cover():
    rng, studies = np.random.default_rng(1), 1000
    wrong = covered = 0
    for _ in range(studies):
        # A lucky seed is lucky on every target, which would fool a test that pooled the runs.
        scores = rng.normal(0, 0.01, (4, 5, 3)) + rng.normal(0, 0.02, (4, 5, 1)) + [0.7, 0.8, 0.9]
        found = statistics.compare(dict(zip("abc", scores[1:], strict=True)), scores[0]).values()
        wrong += any(test.verdict in ("better", "worse") for test in found)
        covered += sum(test.interval[0] <= 0 <= test.interval[1] for test in found)
    assert 0.02 < wrong / studies < 0.06
    assert covered / (3 * studies) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("effect", [0.2, -0.5, 1.0])
def test_the_seeds_asked_for_find_the_effect_four_times_in_five(effect):
    seeds = statistics.seeds_needed(effect, alpha=0.05)
    samples = np.random.default_rng(2).normal(effect, 1, (4000, seeds))
    power = (stats.ttest_1samp(samples, 0, axis=1).pvalue < 0.05).mean()
    assert power == pytest.approx(0.8, abs=0.025)


def test_ranks_agree_with_the_closed_form():
    means = {"a": np.full(6, 0.9), "b": np.full(6, 0.8), "c": np.full(6, 0.7)}
    ranking = statistics.rank(means)
    assert ranking.mean_ranks == {"a": 1, "b": 2, "c": 3}
    assert ranking.statistic == pytest.approx(12)
    assert ranking.p_value == pytest.approx(np.exp(-6))
    ranges = np.ptp(np.random.default_rng(3).normal(size=(200_000, 3)), axis=1)
    expected = np.quantile(ranges, 0.95) * np.sqrt(3 * 4 / (12 * 6))
    assert ranking.critical_difference == pytest.approx(expected, rel=0.01)
    assert statistics.rank(dict.fromkeys("abc", np.ones(6))) is None


def test_bars_join_only_the_widest_groups():
    assert indistinct_groups([1, 1.5, 2.2, 3, 6], 1.6) == [(1, 2.2), (1.5, 3)]
