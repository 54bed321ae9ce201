"""Disparity and unfairness. Groups are the last axis, and any without merit is left out."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Z95 = 1.96
MAX_UNFAIRNESS = 2.0
"""The unfairness if one group receives everything."""
_MIN_MERIT = 1e-150
"""Dividing by a smaller merit could overflow."""


def compute_disparity(received: ArrayLike, merit: ArrayLike) -> Any:
    """Return the mean gap between two groups in what they receive per merit (equation 16).

    >>> float(compute_disparity([6, 2], [2, 1]))
    1.0
    """
    return _compute_gap_and_mean(received, merit)[0]


def compute_unfairness(received: ArrayLike, merit: ArrayLike) -> Any:
    """Return the disparity as a fraction of the mean: 0 is fair, and 0.1 is a gap of 10%.

    >>> float(compute_unfairness([6, 2], [2, 1]))
    0.4
    """
    gap, mean = _compute_gap_and_mean(received, merit)
    return gap / np.where(mean > 0, mean, 1)


def compute_due(merit: Any, shares: Any, has_share: Any, remaining_share: Any) -> Floats:
    """Return each group's due as a fraction: its share, or its merit's part of `remaining_share`.

    >>> compute_due(np.array([1, 1, 3]), 0.5, np.array([True, False, False]), 0.5).tolist()
    [0.5, 0.125, 0.375]
    """
    remaining_share = np.where(has_share.any(axis=-1, keepdims=True), remaining_share, 1)
    due = np.where(has_share, shares, remaining_share * normalise(merit * ~has_share))
    return normalise(due)


def compute_min_unfairness(received: Any, due: Any) -> Any:
    """Return the unfairness of what groups receive that have no due, which the gaps leave out."""
    return MAX_UNFAIRNESS * (normalise(received) * (due == 0)).sum(axis=-1)


def normalise(values: Any) -> Floats:
    """Return `values` as fractions of their sum, or zeros if that is 0."""
    fractions: Floats = values / (values.sum(axis=-1, keepdims=True) + 1e-300)
    return fractions


def _compute_gap_and_mean(received: ArrayLike, merit: ArrayLike) -> tuple[Any, Any]:
    received, merit = np.asarray(received, float), np.asarray(merit, float)
    shape = np.broadcast_shapes(received.shape, merit.shape)
    has_merit = np.broadcast_to(merit > 0, np.broadcast_shapes(merit.shape, shape[-1:]))
    ratios = np.divide(
        received, merit.clip(_MIN_MERIT), out=np.full(shape, np.inf), where=has_merit
    )
    ratios.sort()
    ratios[np.isinf(ratios)] = 0
    group_counts = has_merit.sum(axis=-1, keepdims=True)
    # The mean pairwise gap is a weighted sum of the sorted values.
    weights = 2 * (2 * np.arange(shape[-1]) + 1 - group_counts)
    gap = np.einsum("...i,...i", ratios, weights / np.maximum(group_counts * (group_counts - 1), 1))
    return np.maximum(gap, 0), np.einsum("...i->...", ratios) / np.maximum(group_counts[..., 0], 1)
