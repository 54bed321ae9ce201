"""Fits the click model's parameters by recursive Gauss-Newton.

Each matured slot adds to a quadratic approximation of the log-likelihood, with the effects profiled
out. A refit combines that with the prior. The point estimate obeys constraints, such as no trust
bias without evidence of it; the covariance that the report uses does not.
"""

import math

from fairco.kernel.estimation import hyperparameters as hp
from fairco.kernel.estimation import parameter_prior as prior
from fairco.kernel.estimation.constraints import apply_constraints
from fairco.kernel.estimation.context import tabulate_context
from fairco.kernel.estimation.examination import compute_slope_error, tabulate_examination
from fairco.kernel.estimation.prior_strength import fit_prior_strengths
from fairco.kernel.estimation.score_calibration import has_probability_scale
from fairco.kernel.primitives.jit import jit_internal
from fairco.kernel.primitives.linear_algebra import (
    eliminate_variable,
    invert_precision,
    truncate_normal,
)
from fairco.kernel.primitives.row_pool import allocate_row
from fairco.kernel.primitives.types import Array, as_float32, as_int
from fairco.kernel.state import parameters as layout
from fairco.kernel.state.click_model_rows import (
    ITEM_LEVEL,
    LEVEL_COUNT,
    STRENGTH_COUNT,
    ModelFitRow,
)
from fairco.kernel.state.feed_rows import FeedRow
from fairco.kernel.state.parameters import CONTEXT, PARAMETER_COUNT, TRUST
from fairco.kernel.state.schema import MODEL_FIT_POOL, State
from fairco.kernel.state.scratch_rows import PosteriorRow

_SIZE = PARAMETER_COUNT
_DISPERSION_PRIOR_CLICKS, _MIN_DISPERSION, _MAX_DISPERSION = 20.0, 0.3, 1.5


@jit_internal
def initialise_feed(feed: FeedRow) -> None:
    for index in range(_SIZE):
        feed.parameters[index] = prior.INITIAL_PARAMETERS[index]
    for level in range(LEVEL_COUNT):
        feed.prior_strengths[level] = hp.UNSCORED_STRENGTHS[level]
    feed.slope_error = hp.EXAMINATION_SLOPE_SD
    tabulate_context(feed)


@jit_internal
def get_or_add_fit(state: State, feed: FeedRow) -> ModelFitRow:
    if not feed.model_fit:
        feed.model_fit = allocate_row(state.model_fits, state.pools[MODEL_FIT_POOL])
    return state.model_fits[feed.model_fit]


@jit_internal
def count_matured_ranking(state: State, feed: FeedRow, min_interval: int) -> bool:
    """Return whether the evidence has outgrown the last refit, as when a backlog matures."""
    fit = get_or_add_fit(state, feed)
    fit.matured_count += 1
    return fit.matured_count - fit.refit_at >= max(min_interval, 2 * hp.REFIT_GROWTH * fit.refit_at)


@jit_internal
def estimate_activity(fit: ModelFitRow) -> float:
    """Return the current factor of all click rates, over what the model predicts."""
    clicks, expected_clicks = fit.recent_clicks, fit.recent_expected_clicks
    return (hp.ACTIVITY_STRENGTH + clicks) / (hp.ACTIVITY_STRENGTH + expected_clicks)


@jit_internal
def _estimate_top_click_rate(fit: ModelFitRow) -> float:
    return (fit.top_click_count + 0.5) / (fit.top_impression_count + 5)


@jit_internal
def compute_approximation_variance(state: State, feed: FeedRow) -> float:
    """Return the relative variance of a group's merit that more clicks do not remove."""
    if feed.has_configured_bias:
        return 0.0
    top_click_rate = _estimate_top_click_rate(state.model_fits[feed.model_fit])
    cascade_sd = hp.CASCADE_ERROR_SD * max(0.0, 1 - feed.cascade_factors[1]) * top_click_rate**2
    return cascade_sd**2 + (feed.parameters[TRUST] * _compute_trust_error_sd(feed)) ** 2


@jit_internal
def _compute_trust_error_sd(feed: FeedRow) -> float:
    """Unless calibrated scores fix the context, errors in the item effects bias trust."""
    if not feed.has_had_scores:
        return hp.UNSCORED_TRUST_ERROR_SD
    if has_probability_scale(feed):
        return 0.0
    return hp.UNCALIBRATED_TRUST_ERROR_SD / math.sqrt(feed.prior_strengths[ITEM_LEVEL])


@jit_internal
def profile_activity(
    fit: ModelFitRow, features: Array[float], clicks: float, expected_clicks: float, fraction: float
) -> None:
    """Subtract the activity's response from `features`, and add the slot to its sums."""
    decay_factor = 1 / (1 + max(0.0, expected_clicks) / hp.ACTIVITY_CLICKS)
    response = as_float32(1 / (fraction * (hp.ACTIVITY_STRENGTH + fit.recent_expected_clicks)))
    weight = as_float32(max(0.0, expected_clicks) * fraction)
    for index in range(_SIZE):
        recent = fit.recent_features[index]
        fit.recent_features[index] = as_float32(decay_factor) * recent + weight * features[index]
        features[index] -= response * recent
    fit.recent_clicks = max(0.0, decay_factor * fit.recent_clicks + clicks)
    expected_clicks += decay_factor * fit.recent_expected_clicks
    fit.recent_expected_clicks = max(0.0, expected_clicks)


@jit_internal
def add_observation(
    fit: ModelFitRow, features: Array[float], residual: float, information: float
) -> None:
    """Add `residual` × `features` to the gradient, and sample the slot for the information matrix.

    Systematic sampling in proportion to `information` keeps the matrix unbiased, at a cost that
    falls as the evidence grows.
    """
    for index in range(_SIZE):
        fit.gradient[index] += residual * features[index]
    fit.information_sum += information
    fit.unsampled_information += information
    interval = fit.information_sum / hp.INFORMATION_SAMPLES
    if information > 0 and fit.unsampled_information > interval > 0:
        weight = interval * math.floor(fit.unsampled_information / interval)
        fit.unsampled_information -= weight
        for row in range(_SIZE):
            multiple = weight * features[row]
            for column in range(_SIZE if multiple else 0):
                fit.information[row, column] += multiple * features[column]


@jit_internal
def decay_fit(fit: ModelFitRow, factor: float) -> None:
    fit.squared_residual_sum *= factor
    fit.expected_click_sum *= factor
    fit.information_sum *= factor
    for level in range(LEVEL_COUNT):
        for index in range(STRENGTH_COUNT):
            fit.log_likelihoods[level, index] *= factor
    for row in range(_SIZE):
        fit.gradient[row] *= factor
        for column in range(_SIZE):
            fit.information[row, column] *= factor


@jit_internal
def reset_calibration(state: State, feed: FeedRow) -> None:
    """Forget what is known about the scores, and keep what is known about the users."""
    for level in range(LEVEL_COUNT):
        feed.prior_strengths[level] = hp.SCORED_STRENGTHS[level]
    if not feed.model_fit:
        return
    fit = state.model_fits[feed.model_fit]
    for index in range(CONTEXT, layout.RANK):
        eliminate_variable(
            fit.gradient, fit.information, as_int(_SIZE), index, -fit.gradient[index]
        )


@jit_internal
def refit_parameters(state: State, feed: FeedRow) -> None:
    """Take one Gauss-Newton step. `posterior.step` is then the change in the parameters."""
    fit, posterior = get_or_add_fit(state, feed), state.posterior[0]
    dispersion = (fit.squared_residual_sum + _DISPERSION_PRIOR_CLICKS) / (
        fit.expected_click_sum + _DISPERSION_PRIOR_CLICKS
    )
    feed.dispersion = max(_MIN_DISPERSION, min(_MAX_DISPERSION, dispersion))
    top_click_rate = _estimate_top_click_rate(fit)
    fit.term_weights[TRUST] = top_click_rate**-2
    fit.term_weights[TRUST + 1] = (feed.parameters[TRUST] + top_click_rate / 100) ** -2
    _compute_posterior(feed, fit, posterior)
    if not feed.has_configured_bias:
        _truncate_parameter(feed, fit, posterior, as_int(TRUST), 0.0)
    if feed.is_rank_confounded and feed.max_position > 1:
        # Rank explains at most the whole decline of clicks, since examination does not rise.
        decline = feed.position_bias[feed.max_position - 1] / feed.position_bias[0]
        min_slope = min(0.0, math.log(decline) / math.log(feed.max_position))
        _truncate_parameter(feed, fit, posterior, as_int(layout.RANK + 1), min_slope)
    apply_constraints(feed, fit, posterior, state.networks[feed.network], top_click_rate)
    _update_term_weights(feed, fit, posterior)
    posterior.step[layout.MISCALIBRATION] = posterior.step[layout.MISCALIBRATION + 1] = 0.0
    _limit_step(feed, posterior, top_click_rate)
    _limit_trust_clicks(feed, posterior)
    click_change = 0.0
    for row in range(_SIZE):
        feed.parameters[row] += posterior.step[row]
        fit.unconstrained_shift[row] -= posterior.step[row]
        click_change += fit.recent_features[row] * posterior.step[row]
        for column in range(_SIZE):
            fit.gradient[row] -= fit.information[row, column] * posterior.step[column]

    _restate_activity(fit, click_change)
    feed.model_version += 1
    tabulate_context(feed)
    tabulate_examination(feed)
    feed.slope_error = compute_slope_error(feed, posterior)
    fit_prior_strengths(feed, fit)
    # A ranking's weight grows with its index, since the early ones were linearised badly.
    decay_fit(
        fit, (fit.refit_at + hp.MIN_REFIT_INTERVAL) / (fit.matured_count + hp.MIN_REFIT_INTERVAL)
    )
    fit.refit_at = fit.matured_count


@jit_internal
def _restate_activity(fit: ModelFitRow, click_change: float) -> None:
    """Apply a first-order change of `click_change` in the recent expected clicks."""
    factor = math.exp(max(-1.0, min(1.0, click_change / (fit.recent_expected_clicks + 1e-9))))
    fit.recent_expected_clicks *= factor
    for index in range(_SIZE):
        fit.recent_features[index] *= factor


@jit_internal
def _compute_posterior(feed: FeedRow, fit: ModelFitRow, posterior: PosteriorRow) -> None:
    """Set `posterior` to the unconstrained step and its covariance, and copy them to `fit`."""
    matrix, gradient = posterior.covariance, posterior.gradient
    for row in range(_SIZE):
        gradient[row] = fit.gradient[row] / feed.dispersion
        for column in range(_SIZE):
            matrix[row, column] = fit.information[row, column] / feed.dispersion
    for term in range(_SIZE):
        precision = fit.term_weights[term] / prior.get_term_sd(feed, term) ** 2
        reference, error = prior.REFERENCES[term], prior.compute_term_error(feed, term)
        matrix[term, term] += precision
        if reference != prior.NO_REFERENCE:
            gradient[reference] += precision * error
            matrix[reference, reference] += precision
            matrix[term, reference] -= precision
            matrix[reference, term] -= precision
        gradient[term] -= precision * error
    # A configured curve is the whole model of the users: their parameters keep their values.
    for index in range(CONTEXT if feed.has_configured_bias else 0):
        for other in range(_SIZE):
            matrix[index, other] = matrix[other, index] = 0.0
        matrix[index, index], gradient[index] = 1e20, 0.0
    invert_precision(matrix, posterior.factor, as_int(_SIZE))
    for row in range(_SIZE):
        posterior.step[row] = 0.0
        for column in range(_SIZE):
            posterior.step[row] += matrix[row, column] * gradient[column]
            fit.covariance_factor[row, column] = posterior.factor[row, column]
        fit.unconstrained_shift[row] = posterior.step[row]


@jit_internal
def _truncate_parameter(
    feed: FeedRow, fit: ModelFitRow, posterior: PosteriorRow, index: int, minimum: float
) -> None:
    """Give the report's posterior the moments that it has given a parameter's `minimum`."""
    sd = math.sqrt(posterior.covariance[index, index])
    shift, variance = truncate_normal(
        (feed.parameters[index] + posterior.step[index] - minimum) / sd
    )
    for column in range(_SIZE):
        slope = posterior.covariance[column, index] / sd
        fit.unconstrained_shift[column] += slope * shift
        for row in range(_SIZE):
            direction = posterior.factor[row, index] / sd
            fit.covariance_factor[row, column] -= (1 - math.sqrt(variance)) * direction * slope


@jit_internal
def _update_term_weights(feed: FeedRow, fit: ModelFitRow, posterior: PosteriorRow) -> None:
    """Take a step of expectation-maximisation for the Student's t terms."""
    step, covariance = posterior.step, posterior.covariance
    for term in range(_SIZE):
        if prior.IS_HEAVY_TAILED[term]:
            other = prior.REFERENCES[term]
            error = prior.compute_term_error(feed, term) + step[term] - step[other]
            variance = covariance[term, term] + covariance[other, other]
            variance -= 2 * covariance[term, other]
            squared_z = (error**2 + variance) / prior.get_term_sd(feed, term) ** 2
            fit.term_weights[term] = (hp.HEAVY_TAIL_DEGREES + 1) / (
                hp.HEAVY_TAIL_DEGREES + squared_z
            )


@jit_internal
def _limit_step(feed: FeedRow, posterior: PosteriorRow, top_click_rate: float) -> None:
    """Shorten the step to the region in which the linearisation holds."""
    step = posterior.step
    remaining_click_rate = top_click_rate * hp.MIN_RELEVANT_FRACTION
    remaining_click_rate = max(remaining_click_rate, top_click_rate - feed.parameters[TRUST])
    size = 2 * max(0.0, step[TRUST]) / remaining_click_rate
    for index in range(_SIZE):
        size = max(size, abs(step[index]) * (2 if index >= layout.SCORE else 1))
    for index in range(_SIZE):
        step[index] /= max(1.0, size / hp.MAX_STEP)


@jit_internal
def _limit_trust_clicks(feed: FeedRow, posterior: PosteriorRow) -> None:
    """Scale trust down if it would explain nearly all clicks, which drives relevance to 0."""
    total_clicks, trust_clicks = feed.effect.clicks, 0.0
    for index in range(TRUST, TRUST + 2):
        slope = feed.effect.gradient[index]
        total_clicks += slope * feed.parameters[index]
        trust_clicks += slope * (feed.parameters[index] + posterior.step[index])
    max_clicks = (1 - hp.MIN_RELEVANT_FRACTION) * max(0.0, total_clicks)
    for index in range(TRUST, TRUST + 2 if trust_clicks > max_clicks else TRUST):
        value = feed.parameters[index] + posterior.step[index]
        posterior.step[index] = value * max_clicks / trust_clicks - feed.parameters[index]
