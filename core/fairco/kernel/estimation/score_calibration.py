"""Whether a feed's scores may be calibrated, and the slopes that the context has if they are.

Calibrated scores are proportional to relevance, or are its logits.
"""

import math

import numpy as np

from fairco.kernel.estimation import hyperparameters as hp
from fairco.kernel.primitives.jit import jit_internal
from fairco.kernel.state.feed_rows import FeedRow
from fairco.kernel.state.parameters import SCORE_COUNT, SCORE_KNOTS

_TOP_Z_SCORE = 3.0
_PIECE_CENTRES = SCORE_KNOTS[1] + (SCORE_KNOTS[2] - SCORE_KNOTS[1]) * (np.arange(SCORE_COUNT) - 0.5)


@jit_internal
def has_calibrated_spread(feed: FeedRow) -> bool:
    """Return whether the scores vary about as much as log probabilities or logits would."""
    return hp.MIN_CALIBRATED_SD < math.sqrt(feed.score_variance) < hp.MAX_CALIBRATED_SD


@jit_internal
def may_be_calibrated(feed: FeedRow) -> bool:
    return feed.has_had_scores and not feed.score_knot_count and has_calibrated_spread(feed)


@jit_internal
def has_probability_scale(feed: FeedRow) -> bool:
    """Return whether the scores also have the range of probabilities or of logits.

    Products of probabilities with `values` can have any positive range.
    """
    is_in_range = feed.score_mean + _TOP_Z_SCORE * math.sqrt(feed.score_variance) < 0
    may_include_values = feed.has_log_scale and feed.valued_request_count > 0
    return may_be_calibrated(feed) and (is_in_range or may_include_values)


@jit_internal
def compute_calibrated_slope(feed: FeedRow, piece: int) -> float:
    """Return the slope of log relevance on a `piece` of the spline, if scores are calibrated."""
    sd = math.sqrt(feed.score_variance)
    if feed.has_log_scale:
        return sd
    return sd / (1 + math.exp(min(0.0, feed.score_mean + sd * _PIECE_CENTRES[piece])))
