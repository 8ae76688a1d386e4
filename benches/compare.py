"""Ratios. Each is the median over rounds, in each of which every contender runs once."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import truediv
from statistics import median, quantiles
from typing import Optional

# Many short rounds, since a shared machine's speed drifts from one second to the next.
ROUNDS = 15

Contender = Callable[[], float]


@dataclass
class Result:
    name: str
    value: float
    unit: str
    detail: str = ""
    at_least: Optional[float] = None
    at_most: Optional[float] = None


def run_round(contenders: list[Contender], number: int) -> list[float]:
    """They take turns to go first."""
    order = [(number + place) % len(contenders) for place in range(len(contenders))]
    figures = {place: contenders[place]() for place in order}
    return [figures[place] for place in range(len(contenders))]


def compare(
    name: str,
    unit: str,
    ours: Contender,
    others: dict[str, Contender],
    *,
    least: float = 0,
    most: float = 0,
    rounds: int = ROUNDS,
) -> Result:
    """Against the peer that makes ours look worst. Lower is better if there is a `most`."""
    mine, *peers = zip(*(run_round([ours, *others.values()], number) for number in range(rounds)))
    # One peer for all rounds: the best of each round would be whichever had the luck.
    spreads = [quantiles(map(truediv, mine, peer)) for peer in peers]
    low, ratio, high = (max if most else min)(spreads, key=lambda spread: spread[1])
    medians = [f"{median(figures):,.{0 if median(figures) >= 100 else 1}f}" for figures in (mine, *peers)]
    theirs = ", ".join(f"{figure} for {who}" for who, figure in zip(others, medians[1:]))
    detail = f"{medians[0]} {unit}; {theirs}; quartiles {low:.2f} and {high:.2f}"
    return Result(name, ratio, "x", detail, least or None, most or None)
