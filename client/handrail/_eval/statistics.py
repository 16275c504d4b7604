"""Computes pass rates and their 95% confidence intervals. It does no I/O.

The task is the unit. Repeats of one task tend to agree, so they are averaged first, and count for
more than one observation only as far as the results show that they differ.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance

from pydantic import BaseModel

Z = NormalDist().inv_cdf(0.975)


class IntervalEstimate(BaseModel):
    """A value with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


def pass_rate(tasks: Sequence[Sequence[bool]]) -> IntervalEstimate:
    """Wilson's interval, for the number of independent trials that would vary as much."""
    means = [fmean(each) for each in tasks]
    rate, size = fmean(means), float(len(means))
    if size > 1 and 0 < rate < 1:
        # Add one task with the greatest possible variance, since a few tasks may agree by chance.
        spread = ((size - 1) * variance(means) + rate * (1 - rate)) / size
        size = min(max(size, size * rate * (1 - rate) / spread), sum(map(len, tasks)))
    middle = (rate + Z**2 / (2 * size)) / (1 + Z**2 / size)
    half = Z * math.sqrt(rate * (1 - rate) / size + Z**2 / (4 * size**2)) / (1 + Z**2 / size)
    return IntervalEstimate(value=rate, low=max(0, middle - half), high=min(1, middle + half))


def difference(gains: Sequence[float]) -> IntervalEstimate:
    """The mean of each task's gain.

    As in Agresti and Min's interval for pairs, half a win, half a loss and a tie are added, so that
    a few tasks that all agree do not look like certainty.
    """
    size = len(gains) + 2
    middle = sum(gains) / size
    half = Z * math.sqrt(((sum(gain**2 for gain in gains) + 1) / size - middle**2) / size)
    return IntervalEstimate(
        value=fmean(gains), low=max(-1, middle - half), high=min(1, middle + half)
    )


def sign_test(wins: int, losses: int) -> float:
    """Return the probability that a fair coin splits wins and losses at least this unevenly."""
    tosses, ways, tail = wins + losses, 1, 0
    for heads in range(min(wins, losses) + 1):
        tail, ways = tail + ways, ways * (tosses - heads) // (heads + 1)
    return min(1.0, 2 * tail / (1 << tosses))
