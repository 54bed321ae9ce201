"""Predicts each candidate's relevance: its context times the effects of the hierarchy.

A query-item pair's prior is its item's estimate times its query's, an item's prior is its group's
estimate times the effects of its attribute values, and a group's is the feed's `mean_relevance`.
"""

import math

import numpy as np

from fairco.kernel.estimation import context, effects, exploration, score_scale
from fairco.kernel.estimation import hyperparameters as hp
from fairco.kernel.primitives.hash_index import exceeds_cpu_cache
from fairco.kernel.primitives.intrinsics import prefetch_row
from fairco.kernel.primitives.jit import jit_inline, jit_internal
from fairco.kernel.primitives.types import Key, as_int
from fairco.kernel.state.catalogue_rows import GroupRow, ItemRow, QueryItemRow
from fairco.kernel.state.click_model_rows import (
    GROUP_LEVEL,
    ITEM_LEVEL,
    QUERY_ITEM_LEVEL,
    QUERY_LEVEL,
)
from fairco.kernel.state.constants import INITIAL_RELEVANCE, PROPENSITY_SCALE
from fairco.kernel.state.effect import scale_effect
from fairco.kernel.state.feed_rows import FeedRow
from fairco.kernel.state.item_lists import get_next_item
from fairco.kernel.state.join_rows import SlotRow
from fairco.kernel.state.query_item_cache import (
    QUERY_TOTAL,
    find_query_item,
    peek_query_item,
    prefetch_query_item,
)
from fairco.kernel.state.schema import State
from fairco.kernel.state.scratch_rows import CandidateRow

LOG_LIFT_STEP = 0.04
_LIFTS = np.exp(LOG_LIFT_STEP * np.arange(-127, 128))


@jit_internal
def encode_lift(lift: float) -> int:
    """Quantise the personalisation network's factor of a slot's relevance to one byte."""
    return 0 if lift == 1 else max(-127, min(127, round(math.log(lift) / LOG_LIFT_STEP)))


@jit_internal
def decode_lift(slot: SlotRow) -> float:
    return float(_LIFTS[as_int(slot.lift_code) + 127])


@jit_internal
def load_query_item(state: State, feed: FeedRow, query_key: Key, item_key: Key) -> int:
    """Return the pair's row index, or 0, with its effect restated under the current parameters."""
    row_index = find_query_item(state, feed, query_key, item_key)
    pair = state.query_items[row_index]
    if row_index and pair.model_version != feed.model_version:
        if pair.model_version < feed.drift_version:
            scale_effect(pair.effect, hp.DECAY_AFTER_DRIFT)
            pair.exposure *= hp.DECAY_AFTER_DRIFT if item_key != QUERY_TOTAL else 1.0
        pair.model_version = feed.model_version
        effects.restate_effect(pair.effect, feed.parameters)
    return row_index


@jit_inline
def get_mean_level(item: ItemRow, pair: QueryItemRow, code: int, is_scored: bool) -> float:
    """Return the item's mean score or, without scores, its mean log rank for the query."""
    if is_scored:
        return item.mean_score
    log_rank = float(context.LOG_RANK_OF_CODE[code])
    if code == context.NO_CODE:
        return 0.0
    if pair.key:
        return pair.mean_log_rank if pair.ranked_count else log_rank
    return item.mean_log_rank if item.ranked_count else log_rank


@jit_internal
def estimate_relevance(state: State, feed: FeedRow) -> None:
    """Set each candidate's relevance, the terms of its merit, and its exploration bonus."""
    event, query_key = state.event[0], state.event[0].query_key
    event.query_row = load_query_item(state, feed, query_key, QUERY_TOTAL) if query_key else 0
    query, is_scored = state.query_items[event.query_row], event.score_sd > 0
    query_effect = effects.estimate_effect(query.effect, 1.0, feed.prior_strengths[QUERY_LEVEL])
    query_rate = min(1.0, query.exposure / feed.decayed_ranking_count)
    _find_pairs(state, feed)
    # Separate short loops let the CPU overlap the work of several candidates.
    for index in range(event.candidate_count):
        candidate = state.candidates[index]
        item, covariates = state.items[candidate.item], candidate.covariates
        pair, code = state.query_items[candidate.query_item], as_int(covariates.code)
        covariates.mean_level = get_mean_level(item, pair, code, is_scored)
        if query_key and not (candidate.query_item or is_scored):
            covariates.mean_level = context.LOG_RANK_OF_CODE[code]
        if is_scored and feed.valued_request_count:
            covariates.log_value = score_scale.compute_log_value(feed, candidate.value)
    for index in range(event.candidate_count):
        candidate = state.candidates[index]
        candidate.context = context.compute_context(
            feed, candidate.covariates, event.score_mean, event.score_sd
        )
    for index in range(event.candidate_count):
        candidate = state.candidates[index]
        item, candidate.lift = state.items[candidate.item], 1.0
        candidate.relevance_multiplier = candidate.context * query_effect
        candidate.relevance = candidate.relevance_multiplier * item.base_relevance
        candidate.merit_weight = candidate.relevance_multiplier * candidate.value
        candidate.resolved_merit = 0.0
        candidate.exploration_bonus = candidate.context * item.exploration_bonus
    for index in range(event.candidate_count if event.query_row else 0):
        _apply_pair_effect(state, feed, state.candidates[index], query_effect, query_rate)


@jit_internal
def _find_pairs(state: State, feed: FeedRow) -> None:
    """Set each candidate's `query_item`. A candidate's `key` equals its `id_key`."""
    event, query_key = state.event[0], state.event[0].query_key
    candidate_count = event.candidate_count
    if not event.query_row:
        for index in range(candidate_count):
            state.candidates[index].query_item = 0
        return
    for index in range(candidate_count if exceeds_cpu_cache(state.query_items) else 0):
        prefetch_query_item(state, feed, query_key, as_int(state.candidates[index].item), 0)
    for index in range(candidate_count):  # a separate loop, so that the rows load concurrently
        candidate = state.candidates[index]
        row_index = peek_query_item(state, feed, query_key, state.items[candidate.item].key)
        candidate.query_item = row_index
        if row_index:
            prefetch_row(state.query_items, row_index)
    for index in range(candidate_count):
        candidate = state.candidates[index]
        if candidate.query_item:
            item_key = state.items[candidate.item].key
            candidate.query_item = load_query_item(state, feed, query_key, item_key)


@jit_inline
def _apply_pair_effect(
    state: State, feed: FeedRow, candidate: CandidateRow, query_effect: float, query_rate: float
) -> None:
    item, pair = state.items[candidate.item], state.query_items[candidate.query_item]
    prior, strength = query_effect * item.base_relevance, feed.prior_strengths[QUERY_ITEM_LEVEL]
    estimate = prior
    if pair.effect.exposure > 0:
        estimate = effects.estimate_effect(pair.effect, prior, strength)
        candidate.relevance = candidate.context * estimate
        candidate.relevance_multiplier *= estimate / prior
        candidate.merit_weight *= effects.compute_shrinkage(pair.effect, prior, strength)
        candidate.resolved_merit = candidate.relevance * candidate.value
        candidate.resolved_merit -= candidate.merit_weight * item.base_relevance
    if feed.explores:
        exposure, group = pair.exposure * candidate.context, state.groups[candidate.group]
        rate = min(query_rate, item.candidate_rate)
        bonus = exploration.compute_bonus(feed, group, estimate, strength, exposure, rate, 0.0)
        shrinkage = strength / (strength + prior * exposure) if exposure else 1.0
        item_bonus = candidate.exploration_bonus * shrinkage * shrinkage
        candidate.exploration_bonus = max(candidate.context * bonus, item_bonus)


@jit_inline
def update_mean_levels(state: State, candidate: CandidateRow) -> None:
    """Add a candidacy to the means that `get_mean_level` returns."""
    event, item, covariates = state.event[0], state.items[candidate.item], candidate.covariates
    if event.score_sd:
        item.scored_count = min(item.scored_count + 1, hp.ITEM_MEAN_REQUESTS)
        error = event.score_mean + event.score_sd * covariates.score_in_request - item.mean_score
        item.mean_score += error / (item.scored_count + hp.ITEM_MEAN_PRIOR_REQUESTS)
    elif covariates.code != context.NO_CODE and not event.query_key:
        item.ranked_count = min(item.ranked_count + 1, hp.ITEM_MEAN_REQUESTS)
        error = context.LOG_RANK_OF_CODE[covariates.code] - item.mean_log_rank
        item.mean_log_rank += error / item.ranked_count
    elif covariates.code != context.NO_CODE and candidate.query_item:
        pair = state.query_items[candidate.query_item]
        pair.ranked_count = min(pair.ranked_count + 1, hp.ITEM_MEAN_REQUESTS)
        error = context.LOG_RANK_OF_CODE[covariates.code] - pair.mean_log_rank
        pair.mean_log_rank += error / pair.ranked_count


@jit_inline
def get_item_prior(group: GroupRow, item: ItemRow) -> float:
    return group.mean_relevance * item.attribute_effect


@jit_internal
def refresh_item(state: State, feed: FeedRow, item: ItemRow) -> None:
    """Recompute the item's cached relevance and exploration bonus."""
    group, strength = state.groups[item.group], feed.prior_strengths[ITEM_LEVEL]
    item.base_relevance = effects.estimate_effect(
        item.effect, get_item_prior(group, item), strength
    )
    if feed.explores:
        exposure = item.effect.exposure + max(0.0, item.pending_exposure)
        item.exploration_bonus = exploration.compute_bonus(
            feed,
            group,
            item.base_relevance,
            strength,
            exposure,
            item.candidate_rate,
            group.merit_leverage,
        )


@jit_internal
def _restate_group(state: State, feed: FeedRow, group: GroupRow) -> None:
    """Restate the group's items under the current parameters, and sum them."""
    strength = feed.prior_strengths[ITEM_LEVEL]
    effects.clear_effect(group.effect)
    item = state.items[group.first_item]
    while item.group:
        if item.effect.exposure > 0:
            prior = get_item_prior(group, item)
            effects.restate_weighted_effect(item.effect, prior, strength, feed.parameters)
            shrinkage = effects.compute_shrinkage(item.effect, prior, strength)
            effects.add_scaled_effect(group.effect, item.effect, shrinkage, item.attribute_effect)
        item = get_next_item(state, item)


@jit_internal
def restate_feed(state: State, feed: FeedRow) -> None:
    """Re-estimate the feed and its groups from their items, under the current parameters."""
    strength, group = feed.prior_strengths[GROUP_LEVEL], state.groups[feed.ungrouped]
    effects.clear_effect(feed.effect)
    for _ in range(feed.group_count + 1):
        _restate_group(state, feed, group)
        _update_strength_factor(feed, group, strength)
        group_strength = strength * group.strength_factor
        shrinkage = effects.compute_shrinkage(group.effect, feed.mean_relevance, group_strength)
        effects.add_scaled_effect(feed.effect, group.effect, shrinkage, 1.0)
        group = state.groups[group.next]
    refresh_feed(feed)
    for _ in range(feed.group_count + 1):
        refresh_group(feed, group)
        group = state.groups[group.next]


@jit_internal
def _update_strength_factor(feed: FeedRow, group: GroupRow, strength: float) -> None:
    """Take a step of expectation-maximisation for the group's Student's t prior."""
    group_strength = strength * group.strength_factor
    estimate = effects.estimate_effect(group.effect, feed.mean_relevance, group_strength)
    variance = 1 / effects.compute_posterior_shape(group_strength, group.effect.clicks)
    squared_z = strength * (math.log(estimate / feed.mean_relevance) ** 2 + variance)
    factor = (hp.GROUP_TAIL_DEGREES + 1) / (hp.GROUP_TAIL_DEGREES + squared_z)
    group.strength_factor = max(factor, min(1.0, 1 / strength))


@jit_internal
def refresh_feed(feed: FeedRow) -> None:
    feed.effect.exposure = max(0.0, feed.effect.exposure)
    feed.mean_relevance = effects.estimate_effect(feed.effect, INITIAL_RELEVANCE, hp.FEED_STRENGTH)


@jit_internal
def refresh_group(feed: FeedRow, group: GroupRow) -> None:
    group.mean_relevance = effects.estimate_effect(
        group.effect, feed.mean_relevance, feed.prior_strengths[GROUP_LEVEL] * group.strength_factor
    )


@jit_internal
def add_pending_exposure(state: State, feed: FeedRow, item: ItemRow, exposure: float) -> None:
    """Count exposure whose clicks are still to come, so that the item is not explored twice."""
    item.pending_exposure += exposure
    if feed.explores:
        refresh_item(state, feed, item)


@jit_internal
def remove_pending_exposure(item: ItemRow, slot: SlotRow, weight: float) -> None:
    item.pending_exposure -= weight * slot.propensity / PROPENSITY_SCALE * decode_lift(slot)


@jit_internal
def estimate_slot_relevance(state: State, feed: FeedRow, slot: SlotRow) -> float:
    """Return an estimate of the relevance of a slot whose request is no longer at hand."""
    item = state.items[slot.item]
    if feed.has_had_scores:  # the item's base relevance is that of an average score
        return feed.shown_relevance
    return item.base_relevance * decode_lift(slot)


@jit_internal
def initialise_group(state: State, feed: FeedRow, group: GroupRow) -> None:
    group.mean_relevance = group.mean_item_relevance = feed.mean_relevance
    group.information_value = state.groups[feed.ungrouped].information_value


@jit_internal
def initialise_item(state: State, feed: FeedRow, item: ItemRow) -> None:
    item.candidate_rate = feed.candidate_rate
    refresh_item(state, feed, item)


@jit_internal
def copy_evidence(state: State, feed: FeedRow, source: ItemRow, target: ItemRow) -> None:
    effects.clear_effect(target.effect)
    effects.add_scaled_effect(target.effect, source.effect, 1.0, 1.0)
    effects.update_offsets(target.effect, feed.parameters)
    target.mean_score, target.scored_count = source.mean_score, source.scored_count
    target.mean_log_rank, target.ranked_count = source.mean_log_rank, source.ranked_count
    refresh_item(state, feed, target)
