"""The rows of the click model. `FeedRow` includes the `Feed` blocks."""

from fairco import limits
from fairco.kernel.primitives.rows import Row, array
from fairco.kernel.primitives.types import Array, Float32, Int32, Matrix, RowIndex
from fairco.kernel.state.constants import INITIAL_RELEVANCE, RANK_CODE_COUNT
from fairco.kernel.state.effect import EffectRow
from fairco.kernel.state.parameters import PARAMETER_COUNT, SCORE_COUNT

GROUP_LEVEL, ITEM_LEVEL, QUERY_LEVEL, QUERY_ITEM_LEVEL = range(LEVEL_COUNT := 4)
"""The levels of the hierarchy of effects. Each has its own prior strength."""
STRENGTH_COUNT = 8
SCORE_SAMPLE_CAPACITY, SCORE_KNOT_CAPACITY = 1024, 33
PRIOR_TERM_COUNT = PARAMETER_COUNT


class SensitivityRow(Row):
    """Owner: `estimation.sensitivity`. How a decayed sum of estimates depends on the parameters."""

    recorded: float
    """The sum, with each term under the parameters of its time."""
    restated: float
    """The same sum under the current parameters."""
    variance: float
    """The variance of the sum that the current group and item effects do not account for."""
    gradient: Array[float] = array(PARAMETER_COUNT)
    """The derivative of `restated` by each parameter."""


class ModelFitRow(Row):
    """Owner: `estimation.click_model`. A feed gets one when its first ranking matures."""

    next: RowIndex
    matured_count: int
    refit_at: int
    """These two count matured rankings: now, and at the last refit."""
    unclicked_count: int
    """Owner: `estimation.prior_strength`, which samples those slots."""
    squared_residual_sum: float
    expected_click_sum: float
    top_click_count: float
    top_impression_count: float
    """These two count the first slot of each ranking, and give the scale of the trust prior."""
    information_sum: float
    unsampled_information: float
    recent_clicks: float
    recent_expected_clicks: float
    recent_features: Array[Float32] = array(PARAMETER_COUNT)
    """These three are short-term sums, from which the users' current activity is profiled out."""
    term_weights: Array[float] = array(PRIOR_TERM_COUNT, default=1.0)
    """The precision multiplier of each prior term, from expectation-maximisation."""
    log_likelihoods: Matrix[float] = array(LEVEL_COUNT, STRENGTH_COUNT)
    """The prequential log-likelihood of each prior strength, by level."""
    gradient: Array[float] = array(PARAMETER_COUNT)
    information: Matrix[float] = array(PARAMETER_COUNT, PARAMETER_COUNT)
    """These two are the quadratic approximation of the log-likelihood at the current parameters."""
    unconstrained_shift: Array[float] = array(PARAMETER_COUNT)
    """The posterior mean with no parameter constrained, minus the current parameters."""
    covariance_factor: Matrix[Float32] = array(PARAMETER_COUNT, PARAMETER_COUNT)
    """F, where FᵀF is the posterior covariance with no parameter constrained."""


class FeedClickModel(Row):
    """Owner: `estimation.click_model`. The parameters, and tables that are derived from them."""

    mean_relevance: float = INITIAL_RELEVANCE
    """The relevance of an unknown item in an average context. Owner: `estimation.relevance`."""
    effect: EffectRow
    model_fit: RowIndex
    model_version: Int32
    """Incremented by each refit. 0 until the parameters have their initial values."""
    dispersion: float = 1.0
    """The variance of a click over its mean."""
    shown_shrinkage: float = 1.0
    """The recent mean weight of the prior in the estimates of the items shown."""
    slope_error: float
    """The standard error of the slope of log examination against log position."""
    is_rank_confounded: bool
    """Whether the effects of upstream rank and of position cannot be told apart."""
    prior_strengths: Array[float] = array(LEVEL_COUNT)
    """In clicks, by level: the inverse of the effects' variance."""
    cascade_factors: Array[float] = array(3, default=1.0)
    """By the number of clicks above: 0, 1, or more."""
    parameters: Array[float] = array(PARAMETER_COUNT)
    score_intercepts: Array[float] = array(SCORE_COUNT)
    """The value at score 0 of each linear piece of the calibration."""
    rank_log_contexts: Array[float] = array(RANK_CODE_COUNT)
    position_bias: Array[Int32] = array(limits.SHOWN)
    """Examination with no click above × `PROPENSITY_SCALE`, by 0-based position.

    `runtime.feed_config` writes it if `has_configured_bias`.
    """


class ScoreSampleRow(Row):
    """Owner: `estimation.score_transform`. A feed has one until its transform is fixed."""

    next: RowIndex
    size: int
    scores: Array[float] = array(SCORE_SAMPLE_CAPACITY)
    """In ascending order."""


class FeedScoreTransform(Row):
    """Owner: `estimation.score_transform`. Makes upstream scores roughly normal."""

    has_log_scale: bool
    score_floor: float
    """Added to a score before its log is taken."""
    score_mean: float
    score_variance: float
    """These two describe the transformed scores."""
    score_knot_count: int
    """0 unless the scores need quantile normalisation."""
    score_knots: Array[float] = array(SCORE_KNOT_CAPACITY)
    score_knot_outputs: Array[float] = array(SCORE_KNOT_CAPACITY)
    """These two are quantiles of the scores, and their normal scores."""
    score_sample: RowIndex


class FeedScoreScale(Row):
    """Owner: `estimation.score_scale`. Follows the scale of upstream scores and values."""

    scored_request_count: int
    """Since the scale was last reset."""
    has_had_scores: bool
    mean_log_spread: float
    """The mean log standard deviation of the scores within a request."""
    mean_shift: float
    spread_shift: float
    negative_fraction: float
    """These three are moving averages of how recent requests depart from the scale."""
    valued_request_count: int
    mean_log_value: float
