"""The prior of the click model's parameters, as one independent term per parameter.

Term i says that parameter i, minus parameter `REFERENCES[i]` if there is one, is near `MEANS[i]`.
"""

import numpy as np

from fairco.kernel.estimation import hyperparameters as hp
from fairco.kernel.estimation.score_calibration import (
    compute_calibrated_slope,
    has_probability_scale,
)
from fairco.kernel.primitives.jit import jit_internal
from fairco.kernel.state import parameters as layout
from fairco.kernel.state.feed_rows import FeedRow

NO_REFERENCE = -1
REFERENCES = np.full(layout.PARAMETER_COUNT, NO_REFERENCE)
MEANS = np.zeros(layout.PARAMETER_COUNT)
SDS = np.full(layout.PARAMETER_COUNT, hp.COVARIATE_SD)
IS_HEAVY_TAILED = np.zeros(layout.PARAMETER_COUNT, np.bool_)


def _declare_term(index: int, mean: float, sd: float, reference: int = NO_REFERENCE) -> None:
    MEANS[index], SDS[index], REFERENCES[index] = mean, sd, reference
    IS_HEAVY_TAILED[index] = reference != NO_REFERENCE


def _declare_spline(first: int, count: int, anchor: int, bend_sds: list[float]) -> None:
    """Make the slopes a random walk that starts from the slope at index `anchor`."""
    for piece in range(count):
        if piece != anchor:
            neighbour = piece - 1 if piece > anchor else piece + 1
            _declare_term(first + piece, 0, bend_sds[min(piece, neighbour)], first + neighbour)


_SPANS = np.diff(layout.LOG_POSITION_KNOTS)
_CENTRAL_SCORE_PIECE, _FIRST_TOP_SCORE_PIECE = 2, 4
_declare_term(layout.EXAMINATION, 0, hp.EXAMINATION_SLOPE_SD)
_declare_spline(
    layout.EXAMINATION,
    layout.EXAMINATION_COUNT,
    0,
    (hp.EXAMINATION_BEND_SD * np.sqrt((_SPANS[1:] + _SPANS[:-1]) / 2)).tolist(),
)
_declare_term(layout.CASCADE, 0, hp.CASCADE_SD)
_declare_term(layout.CASCADE + 1, 0, hp.SECOND_CASCADE_SD, layout.CASCADE)
_declare_term(layout.TRUST, 0, hp.TRUST_SD)
_declare_term(layout.TRUST + 1, 0, hp.TRUST_SHAPE_SD)
_declare_term(layout.SCORE + _CENTRAL_SCORE_PIECE, hp.SCORE_SLOPE, hp.SCORE_SLOPE_SD)
_declare_spline(
    layout.SCORE, layout.SCORE_COUNT, _CENTRAL_SCORE_PIECE, [hp.SCORE_BEND_SD] * layout.SCORE_COUNT
)
_declare_term(layout.ITEM_MEAN_SCORE, 0, hp.ITEM_MEAN_SCORE_SD)
_declare_term(layout.LOG_VALUE, -1, hp.COVARIATE_SD)  # utility starts in the engine's order
_declare_term(layout.UNSCORED, hp.UNSCORED_EFFECT, hp.COVARIATE_SD)
_declare_term(layout.RANK, hp.RANK_SLOPE, hp.RANK_SLOPE_SD)
_declare_spline(layout.RANK, layout.RANK_COUNT, 0, [hp.RANK_BEND_SD] * layout.RANK_COUNT)
_declare_term(layout.MISCALIBRATION, 0, hp.MISCALIBRATION_SD)
_declare_term(layout.MISCALIBRATION + 1, 0, hp.COVARIATE_SD)

UNCALIBRATED_SDS = SDS.copy()
"""For a feed whose scores cannot be probabilities."""
_SCORE_TERMS = slice(layout.SCORE, layout.SCORE + layout.SCORE_COUNT)
UNCALIBRATED_SDS[_SCORE_TERMS][IS_HEAVY_TAILED[_SCORE_TERMS]] = hp.UNCALIBRATED_BEND_SD
UNCALIBRATED_SDS[_SCORE_TERMS][_FIRST_TOP_SCORE_PIECE:] = hp.UNCALIBRATED_TOP_BEND_SD
UNCALIBRATED_SDS[[layout.SCORE + _CENTRAL_SCORE_PIECE, layout.TRUST, layout.TRUST + 1]] *= (
    hp.UNCALIBRATED_SD_FACTOR
)

_TERMS = np.eye(layout.PARAMETER_COUNT) - (REFERENCES[:, None] == np.arange(len(REFERENCES)))
INITIAL_PARAMETERS = np.linalg.solve(_TERMS, MEANS).round(12)
"""The mode of the prior."""


@jit_internal
def get_term_sd(feed: FeedRow, term: int) -> float:
    is_uncalibrated = feed.has_had_scores and not has_probability_scale(feed)
    return float(UNCALIBRATED_SDS[term] if is_uncalibrated else SDS[term])


@jit_internal
def compute_term_error(feed: FeedRow, term: int) -> float:
    """Return the term's value at the current parameters, minus its mean."""
    error, reference = feed.parameters[term] - float(MEANS[term]), REFERENCES[term]
    if reference == NO_REFERENCE:
        return error
    if 0 <= term - layout.SCORE < layout.SCORE_COUNT and has_probability_scale(feed):
        # Log relevance is concave in a calibrated logit, so the bends have a known mean.
        error -= compute_calibrated_slope(feed, term - layout.SCORE)
        error += compute_calibrated_slope(feed, reference - layout.SCORE)
    return error - float(feed.parameters[reference])
