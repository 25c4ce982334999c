"""The Visual Decathlon score (Rebuffi, Bilen and Vedaldi, 2017)."""

from collections.abc import Mapping

BASELINE_ACCURACIES = {
    "aircraft": 0.6034,
    "cifar100": 0.8212,
    "daimlerpedcls": 0.9282,
    "dtd": 0.5553,
    "gtsrb": 0.9753,
    "imagenet12": 0.5987,
    "omniglot": 0.8769,
    "svhn": 0.9655,
    "ucf101": 0.5120,
    "vgg-flowers": 0.8141,
}


def decathlon_score(accuracies: Mapping[str, float]) -> float | None:
    """Each domain earns up to 1000 points: 250 at the baseline's error, none at twice that.

    `accuracies` are fractions by domain name. None unless all are Decathlon domains.
    """
    if not accuracies or not accuracies.keys() <= BASELINE_ACCURACIES.keys():
        return None
    score = 0.0
    for domain, accuracy in accuracies.items():
        worst_error = 2 * (1 - BASELINE_ACCURACIES[domain])
        score += 1000 * max(0, 1 - (1 - accuracy) / worst_error) ** 2
    return score
