"""Rotates a feed's sliding window, and frees the items and groups that have left it."""

import math

from fairco.kernel.estimation import click_model, drift
from fairco.kernel.estimation import hyperparameters as hp
from fairco.kernel.estimation.sensitivity import scale_sensitivity, scale_value_sensitivities
from fairco.kernel.pipeline import (
    arm_statistics,
    attribute_catalogue,
    catalogue,
    catalogue_sampling,
)
from fairco.kernel.policies import dispatch
from fairco.kernel.primitives.hash_index import remove_key
from fairco.kernel.primitives.intrinsics import prefetch_row
from fairco.kernel.primitives.jit import jit_internal
from fairco.kernel.primitives.row_pool import free_row
from fairco.kernel.primitives.types import as_int
from fairco.kernel.state.catalogue_rows import GroupRow, ItemHistoryRow, ItemRow
from fairco.kernel.state.constants import (
    BUCKET_COUNT,
    CLICKS,
    EXPOSURE,
    FEED_COLUMN_COUNT,
    IPS_CLICKS,
    ITEM_COLUMN_COUNT,
    REQUEST_COUNT,
)
from fairco.kernel.state.feed_rows import FeedRow
from fairco.kernel.state.item_lists import get_next_row
from fairco.kernel.state.schema import GROUP_POOL, ITEM_POOL, State
from fairco.kernel.state.window import count_window_rankings

_RELATIVE_ROUNDING_ERROR = 1e-6
_MIN_IDLE_RANKINGS = 1_000
"""An item is idle if it was not a candidate in a window's rankings, or in this many if more."""


@jit_internal
def rotate_window(state: State, feed: FeedRow, new_bucket: int) -> None:
    """Make `new_bucket`, which is after `feed.bucket`, the current bucket."""
    step_count = min(new_bucket - feed.bucket, BUCKET_COUNT)
    for step in range(1, step_count + 1):
        for column in range(FEED_COLUMN_COUNT):
            feed.window[(feed.bucket + step) % BUCKET_COUNT, column] = 0.0
    decay_factor = 1 - step_count / BUCKET_COUNT  # for sums that approximate the window
    dispatch.decay_policy_state(state, feed, decay_factor)
    scale_sensitivity(feed.utility_terms, decay_factor)
    scale_sensitivity(feed.upstream_utility_terms, decay_factor)
    arm_statistics.rotate_arms(state, feed, step_count)
    idle_cutoff = feed.ranking_count - max(_MIN_IDLE_RANKINGS, int(count_window_rankings(feed)))
    previous_group = state.groups[feed.ungrouped]
    for _ in range(feed.group_count + 1):
        group_row = as_int(previous_group.next)
        group = state.groups[group_row]
        _rotate_group(state, feed, group, step_count, idle_cutoff)
        if group.first_item or group.has_share or group_row == feed.ungrouped:
            previous_group = group
            continue
        previous_group.next = group.next
        arm_statistics.forget_group(state, group)
        remove_key(state.groups_index, state.groups, group_row)
        free_row(state.groups, state.pools[GROUP_POOL], group_row)
        feed.group_count -= 1
    catalogue_sampling.compact_shortlist(state, feed)
    if feed.attribute_count:
        attribute_catalogue.free_unused_rows(state, feed)
        scale_value_sensitivities(state, feed, decay_factor, decay_factor)
    feed.bucket = new_bucket
    # A feed without traffic gains no evidence, so its evidence does not decay.
    if feed.ranking_count > feed.ranking_count_at_rotation:
        feed.ranking_count_at_rotation = feed.ranking_count
        drift.schedule_decay(feed, hp.EVIDENCE_LOG_DECAY_PER_WINDOW / BUCKET_COUNT)
        if feed.model_fit:
            fit_decay = math.exp(-hp.MODEL_LOG_DECAY_PER_WINDOW / BUCKET_COUNT)
            click_model.decay_fit(state.model_fits[feed.model_fit], fit_decay)


@jit_internal
def _rotate_group(
    state: State, feed: FeedRow, group: GroupRow, step_count: int, idle_cutoff: int
) -> None:
    """Rotate the group's items, and rebuild its item list and its sums from those that remain."""
    item_row = as_int(group.first_item)
    group.first_item = group.last_item = 0
    group.exposure = group.clicks = group.ips_clicks = 0.0
    decay_factor = 1 - step_count / BUCKET_COUNT
    scale_sensitivity(group.merit_terms, decay_factor)
    scale_sensitivity(group.exposure_terms, decay_factor)
    while item_row:
        item = state.items[item_row]
        next_item_row, item.next = get_next_row(state, item), 0
        prefetch_row(state.item_history, as_int(item.prefetch_hint))
        item.excess_utility_weight *= decay_factor
        catalogue.count_catalogue_requests(feed, item)
        rotate_item(item, state.item_history[item_row], feed.bucket, step_count)
        is_idle = item.last_candidate_at < idle_cutoff
        if is_idle and item.is_active and not item.is_declared:
            catalogue.set_active(state, feed, item, False)
        may_be_in_open_ranking = (
            feed.open_ranking_count and item.last_shown_ts >= feed.watermark - feed.attribution_s
        )
        if item.is_active or item.window[REQUEST_COUNT] or not is_idle or may_be_in_open_ranking:
            catalogue.append_to_group(state, group, item_row)
            group.exposure += item.window[EXPOSURE]
            group.clicks += item.window[CLICKS]
            group.ips_clicks += item.window[IPS_CLICKS]
        else:
            _free_item(state, item_row)
        item_row = next_item_row


@jit_internal
def rotate_item(item: ItemRow, history: ItemHistoryRow, bucket: int, step_count: int) -> None:
    """Close `bucket`, clear the `step_count` buckets after it, and recompute the item's totals."""
    for column in range(ITEM_COLUMN_COUNT):
        if item.window[column]:
            closed_total = _sum_closed_buckets(history, column)
            amount = item.window[column] - closed_total
            if amount <= _RELATIVE_ROUNDING_ERROR * closed_total:
                amount = 0.0
            history.closed_buckets[column, bucket % BUCKET_COUNT] = amount
            for step in range(1, step_count + 1):
                history.closed_buckets[column, (bucket + step) % BUCKET_COUNT] = 0.0
            item.window[column] = _sum_closed_buckets(history, column)


@jit_internal
def _sum_closed_buckets(history: ItemHistoryRow, column: int) -> float:
    total = 0.0
    for bucket in range(BUCKET_COUNT):
        total += history.closed_buckets[column, bucket]
    return total


@jit_internal
def _free_item(state: State, item_row: int) -> None:
    catalogue_sampling.forget_item(state, item_row)
    remove_key(state.items_index, state.items, item_row)
    state.items[item_row].group = 0
    free_row(state.items, state.pools[ITEM_POOL], item_row)
