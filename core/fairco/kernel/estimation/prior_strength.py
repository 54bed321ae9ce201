"""Fits each level's prior strength, which says how wrong the engine is, by prequential likelihood.

Each slot is predicted under every strength in a grid before it becomes evidence.
"""

import math

import numpy as np

from fairco.kernel.estimation import hyperparameters as hp
from fairco.kernel.estimation.effects import compute_posterior_mean, estimate_effect
from fairco.kernel.primitives.hashing import combine_hashes
from fairco.kernel.primitives.jit import jit_internal
from fairco.kernel.primitives.types import as_int
from fairco.kernel.state.click_model_rows import (
    GROUP_LEVEL,
    ITEM_LEVEL,
    LEVEL_COUNT,
    QUERY_ITEM_LEVEL,
    QUERY_LEVEL,
    STRENGTH_COUNT,
    ModelFitRow,
)
from fairco.kernel.state.effect import EffectRow
from fairco.kernel.state.feed_rows import FeedRow
from fairco.kernel.state.scratch_rows import ObservationRow

_UNSAMPLED_RANKINGS, _SAMPLING_INTERVAL = 2_000, np.uint64(3)
"""After those rankings, slots without a click are sampled: each says little, and most have none."""
_STRENGTHS = hp.STRENGTHS
_MEDIANS = np.stack([hp.UNSCORED_STRENGTHS, hp.SCORED_STRENGTHS])
_LOG_PRIORS = -0.5 * (np.log(_STRENGTHS / _MEDIANS[..., None]) / hp.STRENGTH_LOG_SD) ** 2
"""By whether the feed has scores, level and strength."""


@jit_internal
def score_strengths(
    feed: FeedRow,
    fit: ModelFitRow,
    observation: ObservationRow,
    effects: tuple[EffectRow, EffectRow, EffectRow, EffectRow],
    attribute_effect: float,
    has_query: bool,
) -> None:
    """Add the observation's log-likelihood under each strength. `effects` are by level."""
    weight = observation.weight
    if not observation.clicks and fit.matured_count > _UNSAMPLED_RANKINGS:
        fit.unclicked_count += 1
        if combine_hashes(np.uint64(fit.unclicked_count), _SAMPLING_INTERVAL) % _SAMPLING_INTERVAL:
            return
        weight *= _SAMPLING_INTERVAL
    group, item, query, pair = effects
    strengths, prior = feed.prior_strengths, feed.mean_relevance
    group_mean = (
        estimate_effect(group, prior, strengths[GROUP_LEVEL] * observation.group_factor)
        * attribute_effect
    )
    item_mean = estimate_effect(item, group_mean, strengths[ITEM_LEVEL])
    query_mean = estimate_effect(query, 1.0, strengths[QUERY_LEVEL])
    means = observation.alternative_means
    for level in range(LEVEL_COUNT if has_query else QUERY_LEVEL):
        for index in range(STRENGTH_COUNT):
            strength = _STRENGTHS[index]
            if level == GROUP_LEVEL:
                mean = (
                    estimate_effect(group, prior, strength * observation.group_factor)
                    * attribute_effect
                )
                mean = estimate_effect(item, mean, strengths[ITEM_LEVEL]) * query_mean
            elif level == ITEM_LEVEL:
                mean = estimate_effect(item, group_mean, strength) * query_mean
            elif level == QUERY_LEVEL:
                mean = item_mean * estimate_effect(query, 1.0, strength)
            else:
                mean = item_mean * query_mean
            pair_strength = strength if level == QUERY_ITEM_LEVEL else strengths[QUERY_ITEM_LEVEL]
            mean = compute_posterior_mean(mean, pair_strength, pair.clicks, pair.exposure)
            means[index] = observation.activity * (observation.exposure * mean + observation.trust)
            fit.log_likelihoods[level, index] -= weight * means[index]
        for index in range(STRENGTH_COUNT if observation.clicks else 0):
            fit.log_likelihoods[level, index] += observation.clicks * math.log(means[index])


@jit_internal
def fit_prior_strengths(feed: FeedRow, fit: ModelFitRow) -> None:
    """Set each strength to the inverse of the posterior mean of the effects' variance."""
    max_gap = min(hp.MAX_LOG_LIKELIHOOD_GAP, 1 + fit.matured_count / hp.RANKINGS_PER_NAT)
    for level in range(LEVEL_COUNT):
        log_likelihoods, best = fit.log_likelihoods[level], -math.inf
        for index in range(STRENGTH_COUNT):
            best = max(best, log_likelihoods[index])
        total = variance = 0.0
        for index in range(STRENGTH_COUNT):
            log_likelihoods[index] = max(log_likelihoods[index] - best, -max_gap)
            log_prior = _LOG_PRIORS[as_int(feed.has_had_scores), level, index]
            weight = math.exp(log_likelihoods[index] / feed.dispersion + log_prior)
            total += weight
            variance += weight / _STRENGTHS[index]
        feed.prior_strengths[level] = total / variance
