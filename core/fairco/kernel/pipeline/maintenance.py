"""The periodic passes over a feed's items, which refit what all of its estimates rest on.

They are spaced so that their cost per request does not grow with the catalogue. A large feed takes
them one at a time, so that no request waits for all of them.
"""

from fairco.kernel.estimation import click_delay, click_model, drift, exploration, relevance
from fairco.kernel.estimation import hyperparameters as hp
from fairco.kernel.estimation.attribute_effects import fit_attribute_effects
from fairco.kernel.estimation.sensitivity import (
    restate_sensitivity,
    scale_sensitivity,
    scale_value_sensitivities,
)
from fairco.kernel.pipeline.group_statistics import MIN_MERIT, compute_item_merit
from fairco.kernel.primitives.hash_index import exceeds_cpu_cache
from fairco.kernel.primitives.jit import jit_internal
from fairco.kernel.state.catalogue_rows import GroupRow
from fairco.kernel.state.constants import MAINTENANCE_PASS_COUNT, RESOLVED_MERIT
from fairco.kernel.state.feed_rows import FeedRow
from fairco.kernel.state.item_lists import get_next_item, update_prefetch_hints
from fairco.kernel.state.schema import State

_MAX_ITEMS_FOR_ALL_PASSES = 4_096
_MAX_ITEMS_PER_RANKING, _STEADY_ITEMS_PER_RANKING = 256, 4
"""The items that a pass visits per ranking: in a new feed, and later."""
_DRIFT, _REFIT, _REFRESH, _EXPLORATION = range(MAINTENANCE_PASS_COUNT)


@jit_internal
def run_maintenance(state: State, feed: FeedRow, is_forced: bool) -> None:
    """Run the next pass, or all of them if the feed is small or `is_forced`."""
    item_count = feed.active_item_count
    runs_all = is_forced or item_count <= _MAX_ITEMS_FOR_ALL_PASSES
    pass_count = MAINTENANCE_PASS_COUNT if runs_all else 1
    interval = min(
        int(hp.REFIT_GROWTH * feed.decayed_ranking_count),
        max(hp.MAX_REFIT_INTERVAL, item_count // _STEADY_ITEMS_PER_RANKING),
    )
    interval = max(interval, _get_min_interval(feed))
    feed.next_maintenance_at = feed.ranking_count + interval * pass_count // MAINTENANCE_PASS_COUNT
    for _ in range(pass_count):
        pass_index = feed.next_pass
        elapsed_rankings = feed.ranking_count - feed.last_pass_at[pass_index]
        feed.last_pass_at[pass_index] = feed.ranking_count
        feed.next_pass = (pass_index + 1) % MAINTENANCE_PASS_COUNT
        if pass_index == _DRIFT:
            click_delay.update_maturation_delay(feed)
            drift.update_decay(state, feed, elapsed_rankings)
        elif pass_index == _REFIT and feed.model_fit:
            _refit_model(state, feed)
        elif pass_index == _REFRESH:
            _refresh_items(state, feed)
        elif pass_index == _EXPLORATION:
            exploration.update_information_values(state, feed, elapsed_rankings)


@jit_internal
def _get_min_interval(feed: FeedRow) -> int:
    return max(hp.MIN_REFIT_INTERVAL, feed.active_item_count // _MAX_ITEMS_PER_RANKING)


@jit_internal
def record_matured_ranking(state: State, feed: FeedRow) -> None:
    """Refit between passes if many rankings mature at once, or one fit would rest on them all."""
    if click_model.count_matured_ranking(state, feed, _get_min_interval(feed)):
        _refit_model(state, feed)


@jit_internal
def _refit_model(state: State, feed: FeedRow) -> None:
    click_model.refit_parameters(state, feed)
    relevance.restate_feed(state, feed)
    if feed.empty_cell:
        fit_attribute_effects(state, feed)
        relevance.restate_feed(state, feed)
    step = state.posterior[0].step
    restate_sensitivity(feed.utility_terms, step)
    restate_sensitivity(feed.upstream_utility_terms, step)
    _restate_groups(state, state.groups[feed.ungrouped], feed.group_count)
    attribute = state.attributes[feed.first_attribute]
    while attribute.dimension:
        _restate_groups(state, state.groups[attribute.ungrouped], attribute.group_count)
        attribute = state.attributes[attribute.next]


@jit_internal
def _restate_groups(state: State, ungrouped: GroupRow, group_count: int) -> None:
    group, step = ungrouped, state.posterior[0].step
    for _ in range(group_count + 1):
        factor = restate_sensitivity(group.merit_terms, step)
        if group.ips_expected_clicks:
            group.ips_restatement *= factor
        restate_sensitivity(group.exposure_terms, step)
        group = state.groups[group.next]


@jit_internal
def _refresh_items(state: State, feed: FeedRow) -> None:
    """Recompute each item's relevance, and rescale the merit terms to the merit that it gives.

    Past merit follows the items' current relevance. Terms left at the relevance of their time would
    have the wrong weights in the restatement, and bias it whenever the context has changed.
    """
    total_merit, total_recorded, group = 0.0, 0.0, state.groups[feed.ungrouped]
    for _ in range(feed.group_count + 1):
        if exceeds_cpu_cache(state.items):
            update_prefetch_hints(state, group)
        merit, item = 0.0, state.items[group.first_item]
        while item.group:
            relevance.refresh_item(state, feed, item)
            merit += compute_item_merit(feed, group, item) + item.window[RESOLVED_MERIT]
            item = get_next_item(state, item)
        recorded = group.merit_terms.recorded
        if recorded > MIN_MERIT:
            scale_sensitivity(group.merit_terms, merit / recorded)
            total_merit, total_recorded = total_merit + merit, total_recorded + recorded
        group = state.groups[group.next]
    if total_recorded:  # an attribute's values have no item lists, so they take the feed's factor
        scale_value_sensitivities(state, feed, total_merit / total_recorded, 1.0)
