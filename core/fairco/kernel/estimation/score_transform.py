"""Fits the monotone transform that makes a feed's scores roughly normal, from a sample of them.

Scores that are never negative, such as probabilities and BM25, are taken by their log. If that is
not close to normal, as with tiers, sentinel values or reciprocal ranks, quantile normalisation
follows: a piecewise-linear map from the sample's quantiles to their normal scores.
"""

import math
from statistics import NormalDist

import numpy as np

from fairco.kernel.estimation import hyperparameters as hp
from fairco.kernel.estimation.score_calibration import has_calibrated_spread
from fairco.kernel.primitives.fast_math import approximate_log
from fairco.kernel.primitives.jit import jit_inline, jit_internal
from fairco.kernel.primitives.row_pool import allocate_row, free_row
from fairco.kernel.primitives.types import Array, as_int
from fairco.kernel.state.click_model_rows import (
    SCORE_KNOT_CAPACITY,
    SCORE_SAMPLE_CAPACITY,
    ScoreSampleRow,
)
from fairco.kernel.state.feed_rows import FeedRow
from fairco.kernel.state.schema import SCORE_SAMPLE_POOL, State

MAX_SCORE = 1e100
"""A larger score counts as infinite."""
_SAMPLES_PER_REQUEST = SCORE_SAMPLE_CAPACITY // hp.SCALE_REQUESTS
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
"""Its multiples spread the offsets of successive samples evenly."""
_MAX_KNOT, _MAX_TESTED_KNOT = 2.8, 2.4
"""As normal scores. Beyond the second, the sample's quantiles are too noisy to test."""
_KNOT_PROBABILITIES = np.array(
    [NormalDist().cdf(z) for z in np.linspace(-_MAX_KNOT, _MAX_KNOT, SCORE_KNOT_CAPACITY)]
)
_RANK_STEPS = 2 * SCORE_SAMPLE_CAPACITY
_NORMAL_SCORES = np.array(
    [NormalDist().inv_cdf((step + 0.5) / _RANK_STEPS) for step in range(_RANK_STEPS)]
)
_TAIL_KNOTS = 4
"""The knots whose slope continues beyond the last one."""


@jit_internal
def sample_scores(state: State, feed: FeedRow, score_count: int) -> None:
    """Add a systematic sample of the request's `score_count` finite scores, and fit again."""
    if not feed.score_sample:
        feed.score_sample = allocate_row(state.score_samples, state.pools[SCORE_SAMPLE_POOL])
    sample = state.score_samples[feed.score_sample]
    rate = min(1.0, _SAMPLES_PER_REQUEST / score_count)
    accumulator = (0.5 + feed.scored_request_count * _GOLDEN_RATIO) % 1
    for index in range(state.event[0].candidate_count):
        score = state.candidates[index].covariates.score_in_request
        if abs(score) < MAX_SCORE:
            accumulator += rate
            if accumulator >= 1 and sample.size < SCORE_SAMPLE_CAPACITY:
                _insert_score(sample, score)
                accumulator -= 1
    _fit_transform(feed, sample.scores, as_int(sample.size))
    if feed.scored_request_count + 1 == hp.SCALE_REQUESTS:
        free_row(state.score_samples, state.pools[SCORE_SAMPLE_POOL], as_int(feed.score_sample))
        feed.score_sample = 0


@jit_internal
def _insert_score(sample: ScoreSampleRow, score: float) -> None:
    scores, index = sample.scores, sample.size
    while index and scores[index - 1] > score:
        scores[index] = scores[index - 1]
        index -= 1
    scores[index] = score
    sample.size += 1


@jit_inline
def transform_score(feed: FeedRow, score: float) -> float:
    score = _take_log(feed, score)
    return _normalise_quantile(feed, score) if feed.score_knot_count else score


@jit_inline
def _take_log(feed: FeedRow, score: float) -> float:
    return approximate_log(max(0.0, score) + feed.score_floor) if feed.has_log_scale else score


@jit_internal
def _fit_transform(feed: FeedRow, sample: Array[float], size: int) -> None:
    """Derive the transform, and the mean and variance of its output, from a sorted `sample`."""
    zero_count = 0
    while zero_count < size - 1 and sample[zero_count] == 0:
        zero_count += 1
    feed.has_log_scale = sample[0] >= 0 and sample[size - 1] > 0
    feed.score_floor = hp.SCORE_FLOOR * sample[(zero_count + size) // 2]
    mean = squares = 0.0
    for index in range(size):
        shift = _take_log(feed, sample[index]) - mean
        mean += shift / (index + 1)
        squares += shift * shift * index / (index + 1)
    feed.score_mean, feed.score_variance = mean, squares / size
    _set_knots(feed, sample, size)
    error = 0.0
    for knot in range(feed.score_knot_count if squares else 0):
        if abs(feed.score_knot_outputs[knot]) < _MAX_TESTED_KNOT:
            standardised = (feed.score_knots[knot] - mean) / math.sqrt(feed.score_variance)
            error = max(error, abs(standardised - feed.score_knot_outputs[knot]))
    max_error = hp.MAX_QUANTILE_ERROR
    if has_calibrated_spread(feed):
        max_error = hp.MAX_CALIBRATED_QUANTILE_ERROR
    if error <= max_error or feed.score_knot_count < 2:
        feed.score_knot_count = 0
    else:
        feed.score_mean, feed.score_variance = 0.0, 1.0


@jit_internal
def _set_knots(feed: FeedRow, sample: Array[float], size: int) -> None:
    """Put a knot at each distinct quantile, with the normal score of its mid-rank."""
    count = end = 0
    for probability in _KNOT_PROBABILITIES:
        start = int(probability * size)
        if start < end:
            continue
        value, end = _take_log(feed, sample[start]), start
        while start and _take_log(feed, sample[start - 1]) == value:
            start -= 1
        while end < size and _take_log(feed, sample[end]) == value:
            end += 1
        feed.score_knots[count] = value
        feed.score_knot_outputs[count] = _NORMAL_SCORES[(start + end) * _RANK_STEPS // (2 * size)]
        count += 1
    feed.score_knot_count = count


@jit_internal
def _normalise_quantile(feed: FeedRow, score: float) -> float:
    """Interpolate a result of `_take_log` between the knots, of which there must be some."""
    knots, outputs, last = feed.score_knots, feed.score_knot_outputs, feed.score_knot_count - 1
    low, high = 0, last
    if score <= knots[0]:
        high = min(last, _TAIL_KNOTS)
    elif score >= knots[last]:
        low, high = last, max(0, last - _TAIL_KNOTS)
    else:
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if knots[middle] <= score else (low, middle)
    fraction = (score - knots[low]) / (knots[high] - knots[low])
    return float(outputs[low] + fraction * (outputs[high] - outputs[low]))
