"""Tracks how each group's exposure and merit, and the feed's utility, depend on the parameters.

Those sums are recorded under the parameters of their time. Their gradients, from a sample of the
requests, restate them after each refit and carry the parameters' covariance into the report.
"""

import math

from fairco.kernel.estimation import context, effects
from fairco.kernel.estimation import hyperparameters as hp
from fairco.kernel.estimation.evidence import add_query_responses
from fairco.kernel.estimation.examination import (
    add_examination_features,
    convert_to_exposure_features,
)
from fairco.kernel.primitives.jit import jit_internal
from fairco.kernel.primitives.types import Array, as_int
from fairco.kernel.state.attributes import get_group_row, get_next_attribute
from fairco.kernel.state.catalogue_rows import GroupRow
from fairco.kernel.state.click_model_rows import QUERY_ITEM_LEVEL, SensitivityRow
from fairco.kernel.state.feed_rows import FeedRow
from fairco.kernel.state.parameters import PARAMETER_COUNT, RANK, UNSCORED
from fairco.kernel.state.schema import State
from fairco.kernel.state.scratch_rows import ABSENT, CandidateRow


@jit_internal
def _add_term(sensitivity: SensitivityRow, amount: float, features: Array[float]) -> None:
    sensitivity.recorded += amount
    sensitivity.restated += amount
    for index in range(PARAMETER_COUNT):
        sensitivity.gradient[index] += amount * features[index]


@jit_internal
def restate_sensitivity(sensitivity: SensitivityRow, step: Array[float]) -> float:
    """Apply a change of `step` in the parameters, and return the factor by which the sum moves."""
    if sensitivity.restated <= 0:
        return 1.0
    change = 0.0
    for index in range(PARAMETER_COUNT):
        change += sensitivity.gradient[index] * step[index]
    factor = math.exp(max(-2.0, min(2.0, change / sensitivity.restated)))
    sensitivity.restated *= factor
    for index in range(PARAMETER_COUNT):
        sensitivity.gradient[index] *= factor
    return factor


@jit_internal
def scale_sensitivity(sensitivity: SensitivityRow, factor: float) -> None:
    sensitivity.recorded *= factor
    sensitivity.restated *= factor
    sensitivity.variance *= factor * factor
    for index in range(PARAMETER_COUNT):
        sensitivity.gradient[index] *= factor


@jit_internal
def scale_value_sensitivities(
    state: State, feed: FeedRow, merit_factor: float, exposure_factor: float
) -> None:
    """Scale the terms of every value of the feed's attributes."""
    attribute = state.attributes[feed.first_attribute]
    while attribute.dimension:
        value = state.groups[attribute.ungrouped]
        for _ in range(attribute.group_count + 1):
            scale_sensitivity(value.merit_terms, merit_factor)
            scale_sensitivity(value.exposure_terms, exposure_factor)
            value = state.groups[value.next]
        attribute = state.attributes[attribute.next]


@jit_internal
def get_restatement(sensitivity: SensitivityRow) -> float:
    """Return the factor that brings a sum of recorded terms to the current parameters."""
    return sensitivity.restated / sensitivity.recorded if sensitivity.restated > 0 else 1.0


@jit_internal
def _write_relevance_features(state: State, feed: FeedRow, candidate: CandidateRow) -> None:
    """Set the observation's `features` to the gradient of log relevance, given the item's."""
    event, features = state.event[0], state.observation[0].features
    context.write_context_features(candidate.covariates, event.score_mean, event.score_sd, features)
    query, pair = state.query_items[event.query_row], state.query_items[candidate.query_item]
    add_query_responses(feed, query, pair, state.items[candidate.item].base_relevance, features)


@jit_internal
def _add_slot_features(state: State, feed: FeedRow, index: int, is_exposure: bool) -> None:
    if not (feed.has_logged_propensities or feed.has_configured_bias):
        row, position = state.examinations[index], as_int(state.impression_slots[index].position)
        features = state.observation[0].features
        add_examination_features(position, row.after_one_click, row.after_two_clicks, features)
        if is_exposure:
            convert_to_exposure_features(feed, position, features)


@jit_internal
def record_group_sensitivities(state: State, feed: FeedRow, weight: float) -> None:
    """Add the current ranking, which represents `weight` rankings, to its groups and values."""
    event, features = state.event[0], state.observation[0].features
    for index in range(event.candidate_count):
        candidate = state.candidates[index]
        item = state.items[candidate.item]
        merit = candidate.merit_weight * item.base_relevance + candidate.resolved_merit
        _write_relevance_features(state, feed, candidate)
        if event.is_external and event.placement_length == ABSENT:  # other requests did not show it
            features[UNSCORED] += 1 - 1 / candidate.request_count
        variance = weight * merit**2 * _compute_pair_variance(state, feed, candidate)
        attribute = state.attributes[0]
        for _ in range(feed.attribute_count + 1):
            sensitivity = state.groups[get_group_row(state, attribute, item)].merit_terms
            _add_term(sensitivity, weight * merit * candidate.request_count, features)
            sensitivity.variance += variance
            attribute = get_next_attribute(state, feed, attribute)
    for index in range(event.shown_count):
        for parameter in range(PARAMETER_COUNT):
            features[parameter] = 0.0
        _add_slot_features(state, feed, index, True)
        item = state.items[state.candidates[state.order[index]].item]
        attribute = state.attributes[0]
        for _ in range(feed.attribute_count + 1):
            sensitivity = state.groups[get_group_row(state, attribute, item)].exposure_terms
            _add_term(sensitivity, weight * state.impression_slots[index].propensity, features)
            attribute = get_next_attribute(state, feed, attribute)


@jit_internal
def record_utility_sensitivity(
    state: State, feed: FeedRow, order: Array[int], is_upstream: bool, weight: float
) -> None:
    """Add the utility of `order`, whose `examinations` are at hand, to the feed's sums."""
    sensitivity = feed.upstream_utility_terms if is_upstream else feed.utility_terms
    for index in range(state.event[0].shown_count):
        candidate = state.candidates[order[index]]
        exposure = state.examinations[index].relevance_weight
        _write_relevance_features(state, feed, candidate)
        _add_slot_features(state, feed, index, False)
        utility = exposure * candidate.relevance * candidate.value
        _add_term(sensitivity, weight * utility, state.observation[0].features)
        # Only the difference between the two orders is exposed to errors in the effects.
        change = -exposure if is_upstream else exposure
        state.items[candidate.item].excess_utility_weight += (
            weight * change * candidate.merit_weight
        )
        squared_change = change * (2 * candidate.excess_exposure + change)
        candidate.excess_exposure += change
        variance = _compute_pair_variance(state, feed, candidate)
        variance *= (candidate.relevance * candidate.value) ** 2
        feed.utility_terms.variance += weight * squared_change * variance


@jit_internal
def _compute_pair_variance(state: State, feed: FeedRow, candidate: CandidateRow) -> float:
    """Return the relative variance that a pair's n-th candidacy adds to a sum over all of them.

    Its error is shared with the earlier ones, so the posterior variance counts 2n - 1 times.
    """
    event = state.event[0]
    if not event.query_key:
        return 0.0
    item_requests = state.items[candidate.item].candidate_rate * feed.decayed_ranking_count
    request_count = min(state.query_items[event.query_row].exposure, item_requests)
    clicks = state.query_items[candidate.query_item].effect.clicks
    shape = effects.compute_posterior_shape(feed.prior_strengths[QUERY_ITEM_LEVEL], clicks)
    return (2 * request_count + 1) / shape


@jit_internal
def add_selection_gradient(
    feed: FeedRow, group: GroupRow, merit: float, mean_show_rate: float, gradient: Array[float]
) -> None:
    """Add the response of `merit` to how personalised another ranker is, which its log hides.

    If that ranker shows each user their best candidates, every group's shown ones look alike, and
    a group that it shows more often has better unshown ones too.
    """
    terms = group.merit_terms
    if terms.restated > 0 and mean_show_rate > 0:
        unshown_merit = merit * terms.gradient[UNSCORED] / terms.restated
        show_rate = (group.total_exposure + 1) / (group.total_candidacies * mean_show_rate + 1)
        log_show_rate = max(-2.0, min(2.0, math.log(max(show_rate, 1e-9))))
        weight = hp.SELECTION_PER_RANK_SLOPE * feed.external_fraction * log_show_rate
        gradient[RANK + 1] += weight * unshown_merit


@jit_internal
def compute_mean_show_rate(state: State, feed: FeedRow) -> float:
    """Return the feed's exposure per candidacy."""
    exposure, candidacies, group = 0.0, 1e-9, state.groups[feed.ungrouped]
    for _ in range(feed.group_count + 1):
        exposure, candidacies = (
            exposure + group.total_exposure,
            candidacies + group.total_candidacies,
        )
        group = state.groups[group.next]
    return exposure / candidacies
