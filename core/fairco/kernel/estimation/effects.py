"""Gamma-Poisson effects, nested in a hierarchy and linearised in the click model's parameters.

An effect has a Gamma prior with mean `prior` and shape `strength`. Its shrinkage is the prior's
weight in its posterior mean. A parent's statistics are the sum of its children's, each multiplied
by its shrinkage, so no child counts for more than `strength` clicks.
"""

import math

from fairco.kernel.estimation import hyperparameters as hp
from fairco.kernel.primitives.jit import jit_internal
from fairco.kernel.primitives.types import Array, as_float32
from fairco.kernel.state.effect import EffectRow, scale_effect
from fairco.kernel.state.parameters import PARAMETER_COUNT, TRUST

_MAX_LOG_RESTATEMENT = 2.0


@jit_internal
def compute_posterior_shape(strength: float, clicks: float) -> float:
    """Return the shape of the Gamma posterior, which is its inverse relative variance."""
    return max(strength + clicks, strength / 2)


@jit_internal
def compute_posterior_mean(prior: float, strength: float, clicks: float, exposure: float) -> float:
    return prior * compute_posterior_shape(strength, clicks) / (strength + prior * exposure)


@jit_internal
def estimate_effect(effect: EffectRow, prior: float, strength: float) -> float:
    return compute_posterior_mean(prior, strength, effect.clicks, effect.exposure)


@jit_internal
def compute_shrinkage(effect: EffectRow, prior: float, strength: float) -> float:
    return strength / (strength + prior * effect.exposure)


@jit_internal
def restate_effect(effect: EffectRow, parameters: Array[float]) -> None:
    """Make the statistics what they would be had `parameters` applied when they were collected."""
    if effect.exposure <= 0:
        return
    offset, trust_clicks = effect.exposure_offset, effect.trust_clicks
    update_offsets(effect, parameters)
    effect.clicks -= effect.trust_clicks - trust_clicks
    log_factor = (effect.exposure_offset - offset) / effect.exposure
    scale_exposure(
        effect, math.exp(max(-_MAX_LOG_RESTATEMENT, min(_MAX_LOG_RESTATEMENT, log_factor)))
    )


@jit_internal
def restate_weighted_effect(
    effect: EffectRow, prior: float, strength: float, parameters: Array[float]
) -> None:
    """Also update the weight of the evidence, which is the fraction of clicks due to relevance.

    Otherwise a rise in trust could leave evidence of almost no relevance at its full weight.
    """
    old_fraction = _compute_relevant_fraction(effect, prior, strength)
    restate_effect(effect, parameters)
    factor = _compute_relevant_fraction(effect, prior, strength) / old_fraction
    if factor != 1:
        scale_effect(effect, factor)


@jit_internal
def _compute_relevant_fraction(effect: EffectRow, prior: float, strength: float) -> float:
    if effect.trust_clicks <= 0:
        return 1.0
    relevant_clicks = effect.exposure * estimate_effect(effect, prior, strength)
    # Without the floor, a fall in trust could amplify a retraction's residual without limit.
    return max(hp.MIN_RELEVANT_FRACTION, relevant_clicks / (relevant_clicks + effect.trust_clicks))


@jit_internal
def scale_exposure(effect: EffectRow, factor: float) -> None:
    effect.exposure *= factor
    effect.exposure_offset *= factor
    gradient = effect.gradient
    level, shape = gradient[TRUST], gradient[TRUST + 1]
    for index in range(PARAMETER_COUNT):
        gradient[index] *= as_float32(factor)
    gradient[TRUST], gradient[TRUST + 1] = level, shape


@jit_internal
def update_offsets(effect: EffectRow, parameters: Array[float]) -> None:
    """Record that the statistics hold under `parameters`."""
    gradient, total = effect.gradient, 0.0
    for index in range(PARAMETER_COUNT):
        total += gradient[index] * parameters[index]
    effect.trust_clicks = gradient[TRUST] * parameters[TRUST]
    effect.trust_clicks += gradient[TRUST + 1] * parameters[TRUST + 1]
    effect.exposure_offset = total - effect.trust_clicks


@jit_internal
def add_effect_response(
    effect: EffectRow, prior: float, strength: float, weight: float, gradient: Array[float]
) -> float:
    """Add `weight` × the derivative of the log posterior mean by each parameter to `gradient`.

    Returns the shrinkage, which is its derivative by the log of `prior`.
    """
    if effect.exposure <= 0:
        return 1.0
    shrinkage = compute_shrinkage(effect, prior, strength)
    exposure_weight = weight * prior * shrinkage / strength
    shape = compute_posterior_shape(strength, effect.clicks)
    click_weight = weight / shape if shape <= strength + effect.clicks else 0.0  # 0 at the floor
    for index in range(PARAMETER_COUNT):
        gradient[index] -= as_float32(exposure_weight) * effect.gradient[index]
    for index in range(TRUST, TRUST + 2):
        gradient[index] -= (click_weight - exposure_weight) * effect.gradient[index]
    return shrinkage


@jit_internal
def add_evidence(effect: EffectRow, prior: float, strength: float, evidence: EffectRow) -> None:
    """Add `evidence` to an effect, and replace it by the change in the parent's statistics."""
    before = compute_shrinkage(effect, prior, strength)
    clicks, exposure = effect.clicks, effect.exposure
    effect.clicks += evidence.clicks
    effect.exposure = max(0.0, exposure + evidence.exposure)
    after = compute_shrinkage(effect, prior, strength)
    evidence.clicks = after * effect.clicks - before * clicks
    evidence.exposure = after * effect.exposure - before * exposure
    for index in range(PARAMETER_COUNT):
        previous, added = effect.gradient[index], evidence.gradient[index]
        effect.gradient[index] = previous + added
        evidence.gradient[index] = as_float32(after) * added + as_float32(after - before) * previous


@jit_internal
def add_scaled_effect(target: EffectRow, source: EffectRow, weight: float, scale: float) -> None:
    """Add `weight` × `source` to `target`, with its exposure also multiplied by `scale`."""
    target.clicks += weight * source.clicks
    target.exposure += weight * scale * source.exposure
    for index in range(PARAMETER_COUNT):
        target.gradient[index] += as_float32(weight * scale) * source.gradient[index]
    for index in range(TRUST, TRUST + 2 if scale != 1 else TRUST):
        target.gradient[index] += weight * (1 - scale) * source.gradient[index]


@jit_internal
def clear_effect(effect: EffectRow) -> None:
    effect.clicks = effect.exposure = effect.exposure_offset = effect.trust_clicks = 0.0
    for index in range(PARAMETER_COUNT):
        effect.gradient[index] = 0.0
