"""Moves a refit's step towards the simplest model that the clicks do not contradict.

That model has no trust bias, no cascade, and scores that are proportional to relevance. Each
constraint conditions the other parameters through the posterior covariance.
"""

import math

from fairco.kernel.estimation import hyperparameters as hp
from fairco.kernel.estimation.score_calibration import compute_calibrated_slope, may_be_calibrated
from fairco.kernel.primitives.jit import jit_internal
from fairco.kernel.primitives.linear_algebra import eliminate_variable
from fairco.kernel.primitives.types import as_int
from fairco.kernel.state import parameters as layout
from fairco.kernel.state.click_model_rows import ITEM_LEVEL, ModelFitRow
from fairco.kernel.state.feed_rows import FeedRow
from fairco.kernel.state.network_rows import NetworkRow
from fairco.kernel.state.parameters import CASCADE, PARAMETER_COUNT, TRUST
from fairco.kernel.state.scratch_rows import PosteriorRow

_MAX_SQUARED_Z = 60.0
_TYPICAL_SHOWN_PIECE, _TYPICAL_UNSHOWN_PIECE = 3, 1
"""The pieces of the calibration with the most clicks, and with the most candidates."""


@jit_internal
def apply_constraints(
    feed: FeedRow,
    fit: ModelFitRow,
    posterior: PosteriorRow,
    network: NetworkRow,
    top_click_rate: float,
) -> None:
    """Update `posterior.step` and `posterior.covariance`."""
    _resolve_rank_confounding(feed, fit, posterior)
    if may_be_calibrated(feed):
        _shrink_calibration(feed, posterior)
    if not feed.has_configured_bias:
        _constrain_user_model(feed, posterior, network, top_click_rate)
    for _ in range(2):  # relevance does not fall as the score rises
        for index in range(layout.SCORE, layout.SCORE_IN_REQUEST + 1):
            if _get_estimate(feed, posterior, index) < 0:
                _constrain(feed, posterior, index, 0.0)
    if _get_estimate(feed, posterior, layout.UNSCORED) > 0:
        _constrain(feed, posterior, layout.UNSCORED, 0.0)


@jit_internal
def _get_estimate(feed: FeedRow, posterior: PosteriorRow, index: int) -> float:
    return feed.parameters[index] + posterior.step[index]


@jit_internal
def _constrain(feed: FeedRow, posterior: PosteriorRow, index: int, value: float) -> None:
    residual = value - _get_estimate(feed, posterior, index)
    size = as_int(PARAMETER_COUNT)
    eliminate_variable(posterior.step, posterior.covariance, size, as_int(index), residual)


@jit_internal
def _resolve_rank_confounding(feed: FeedRow, fit: ModelFitRow, posterior: PosteriorRow) -> None:
    """Read a log that cannot tell rank from position as that of an unpersonalised engine."""
    uses_ranks = fit.information[layout.RANK, layout.RANK] > fit.information[0, 0] / 2
    is_external = feed.external_fraction > 0.5 and uses_ranks
    variance = posterior.covariance[layout.RANK, layout.RANK]
    is_unidentified = variance > hp.MAX_UNIDENTIFIED_VARIANCE * hp.RANK_SLOPE_SD**2
    feed.is_rank_confounded = is_external and is_unidentified
    for index in range(layout.RANK, layout.MEAN_RANK if feed.is_rank_confounded else 0):
        _constrain(feed, posterior, index, 0.0)
    if feed.is_rank_confounded and not feed.has_had_scores:
        _constrain(feed, posterior, layout.UNSCORED, 0.0)


@jit_internal
def _shrink_calibration(feed: FeedRow, posterior: PosteriorRow) -> None:
    _shrink_slope(feed, posterior, layout.SCORE_IN_REQUEST, 0.0)
    _shrink_slope(feed, posterior, layout.ITEM_MEAN_SCORE, 0.0)
    _shrink_piece(feed, posterior, as_int(_TYPICAL_SHOWN_PIECE))
    if not feed.has_log_scale:  # the slope of logits differs between the pieces
        _shrink_piece(feed, posterior, as_int(_TYPICAL_UNSHOWN_PIECE))


@jit_internal
def _shrink_piece(feed: FeedRow, posterior: PosteriorRow, piece: int) -> None:
    _shrink_slope(feed, posterior, layout.SCORE + piece, compute_calibrated_slope(feed, piece))


@jit_internal
def _shrink_slope(feed: FeedRow, posterior: PosteriorRow, index: int, value: float) -> None:
    """Average over a spike at `value` and the slab that the prior gives the slope."""
    error = _get_estimate(feed, posterior, index) - value
    variance = posterior.covariance[index, index]
    odds = hp.CALIBRATED_PRIOR_ODDS * hp.SCORE_SLOPE_SD / math.sqrt(variance)
    odds *= math.exp(-min(error**2 / variance, _MAX_SQUARED_Z) / 2)
    # As an observation of `value` whose noise makes its gain the spike's probability.
    posterior.covariance[index, index] *= 1 + 1 / odds
    _constrain(feed, posterior, index, value)
    posterior.step[index] += error / (1 + odds)


@jit_internal
def _constrain_user_model(
    feed: FeedRow, posterior: PosteriorRow, network: NetworkRow, top_click_rate: float
) -> None:
    trust = shrink_trust(
        _get_estimate(feed, posterior, TRUST),
        posterior.covariance[TRUST, TRUST],
        hp.TRUST_SD * top_click_rate,
        _compute_trust_odds(feed),
    )
    if network.model_weight > 0:  # errors in the network's lifts would pass for trust
        trust = min(trust, feed.parameters[TRUST])
    max_trust = (1 - hp.MIN_RELEVANT_FRACTION) * top_click_rate * (not feed.is_rank_confounded)
    _constrain(feed, posterior, TRUST, min(trust, max_trust))
    cascade = _get_estimate(feed, posterior, CASCADE)
    if cascade**2 < hp.CASCADE_MIN_Z**2 * posterior.covariance[CASCADE, CASCADE]:
        _constrain(feed, posterior, CASCADE, 0.0)
        _constrain(feed, posterior, CASCADE + 1, 0.0)


@jit_internal
def _compute_trust_odds(feed: FeedRow) -> float:
    """Raise the odds with the engine's errors, whose effects absorb trust that is held at 0."""
    variance_ratio = float(hp.SCORED_STRENGTHS[ITEM_LEVEL]) / feed.prior_strengths[ITEM_LEVEL]
    factor = min(max(1.0, variance_ratio**2), hp.MAX_TRUST_ODDS_FACTOR)
    return hp.TRUST_PRIOR_ODDS * (factor if feed.has_had_scores else 1.0)


@jit_internal
def shrink_trust(estimate: float, variance: float, prior_sd: float, prior_odds: float) -> float:
    """Return the posterior mean of trust under a spike at 0 and a slab with `prior_sd`.

    The slab is a moment prior (Johnson and Rossell, 2010), so a small estimate is read as noise.
    """
    if estimate <= 0:
        return 0.0
    likelihood_ratio = math.exp(min(estimate**2 / variance, _MAX_SQUARED_Z) / 2)
    odds = prior_odds * math.sqrt(variance) / prior_sd * likelihood_ratio
    odds *= (estimate**2 + variance) / prior_sd**2
    return estimate * odds / (1 + odds)
