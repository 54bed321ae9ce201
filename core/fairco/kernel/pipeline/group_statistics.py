"""Sums each group's window for the report, with the variances that its intervals need.

An amount's loadings are its response to independent standard normal errors of the parameters,
followed by its shift if no parameter were constrained. Every amount and loading can be summed
over groups.
"""

from typing import Any

from fairco.kernel.estimation import effects
from fairco.kernel.estimation.click_model import compute_approximation_variance
from fairco.kernel.estimation.evidence import add_group_responses
from fairco.kernel.estimation.relevance import get_item_prior
from fairco.kernel.estimation.sensitivity import (
    add_selection_gradient,
    compute_mean_show_rate,
    get_restatement,
)
from fairco.kernel.primitives.jit import jit_entry_point, jit_internal
from fairco.kernel.primitives.rows import Row, array
from fairco.kernel.primitives.types import Array, Float32, as_int
from fairco.kernel.state import constants
from fairco.kernel.state.catalogue_rows import GroupRow, ItemRow
from fairco.kernel.state.click_model_rows import GROUP_LEVEL, ITEM_LEVEL, SensitivityRow
from fairco.kernel.state.feed_rows import FeedRow
from fairco.kernel.state.item_lists import get_next_item, get_next_row
from fairco.kernel.state.parameters import PARAMETER_COUNT, RANK
from fairco.kernel.state.schema import State
from fairco.kernel.state.state_view import view_state

LOADING_COUNT = PARAMETER_COUNT + 1
MIN_MERIT = 1e-100
"""The square of a much smaller merit underflows."""


class GroupAmounts(Row):
    item_count: float
    unseen_item_count: float
    exposure: float
    exposure_correction: float
    """What the current parameters would add to `exposure`, which sums the propensities as given."""
    clicks: float
    impact: float
    """The summed value of the clicks."""
    merit: float
    merit_variance: float
    """From the effects alone, so independent between groups."""
    impact_variance: float
    covariance: float
    """Of `impact` and `merit`, which rest on the same clicks."""
    recent_clicks: float
    recent_expected_clicks: float
    exposure_loadings: Array[Float32] = array(LOADING_COUNT)
    merit_loadings: Array[Float32] = array(LOADING_COUNT)


class GroupStatisticsRow(GroupAmounts):
    group_row: int
    has_name: bool
    has_share: bool
    is_short: bool
    """Whether it would get less than its target with all of its candidates at the top."""
    share: float
    boost: float
    prior_merit: float
    shrunk_impact: float
    """These two are the parts of `merit` and `impact` that bear on the group's own effect."""


class FeedStatisticsRow(Row):
    mean_show_rate: float
    utility_restatement: float
    """The factor that brings the ratio of the window's utilities to the current parameters."""
    utility_variance: float
    """Relative to the upstream utility, as are the loadings."""
    utility_loadings: Array[Float32] = array(LOADING_COUNT)


class ItemStatisticsRow(Row):
    item_row: int
    request_count: float
    merit: float


@jit_entry_point
def sum_statistics(state_address: int, feed_rows: Any, feeds: Any, groups: Any, items: Any) -> int:
    """Fill a row of `feeds` for each of `feed_rows`, and of `groups` for each of their groups.

    Each feed's groups start with its ungrouped items. Unless `items` is empty, it gets a row per
    item. Returns the number of items.
    """
    state, group_index, item_count = view_state(state_address), 0, 0
    utility_gradient = state.posterior[0].gradient
    for feed_index in range(len(feed_rows)):
        feed = state.feeds[feed_rows[feed_index]]
        _clear_gradient(utility_gradient)
        feeds[feed_index].mean_show_rate = compute_mean_show_rate(state, feed)
        group_row = as_int(feed.ungrouped)
        for _ in range(feed.group_count + 1):
            group, sums = state.groups[group_row], groups[group_index]
            sums.group_row = group_row
            describe_control(state, feed, group, sums)
            item_count = _sum_group(state, feed, group, sums, items, item_count)
            add_selection_loadings(state, feed, group, feeds[feed_index].mean_show_rate, sums)
            if feed.upstream_utility_terms.restated > 0:
                _add_utility_errors(state, feed, group, feeds[feed_index])
            group_row, group_index = as_int(group.next), group_index + 1
        _finish_utility(state, feed, feeds[feed_index])
    return item_count


@jit_internal
def _clear_gradient(gradient: Array[float]) -> None:
    for index in range(PARAMETER_COUNT):
        gradient[index] = 0.0


@jit_internal
def _add_log_gradient(terms: SensitivityRow, weight: float, gradient: Array[float]) -> None:
    for index in range(PARAMETER_COUNT if terms.restated > 0 else 0):
        gradient[index] += weight * terms.gradient[index] / terms.restated


@jit_internal
def _add_loadings(
    state: State, feed: FeedRow, gradient: Array[float], loadings: Array[float]
) -> None:
    fit, shift = state.model_fits[feed.model_fit], 0.0
    for row in range(PARAMETER_COUNT if feed.model_fit else 0):
        loading = 0.0
        for column in range(PARAMETER_COUNT):
            loading += fit.covariance_factor[row, column] * gradient[column]
        loadings[row] += loading
        shift += fit.unconstrained_shift[row] * gradient[row]
    loadings[PARAMETER_COUNT] += shift


@jit_internal
def _add_group_response(
    feed: FeedRow, group: GroupRow, strength: float, amount: float, gradient: Array[float]
) -> float:
    """Add the response of `amount`, which is proportional to the group's effect, to `gradient`.

    Returns the relative variance of that effect.
    """
    add_group_responses(feed, group, amount, gradient)
    return 1 / effects.compute_posterior_shape(
        strength * group.strength_factor, group.effect.clicks
    )


@jit_internal
def get_merit_factor(group: GroupRow, item_group: GroupRow) -> float:
    """Return the factor that brings an item's merit to the current model, in `group`'s sum."""
    return get_restatement(group.merit_terms) * (1 + item_group.merit_correction)


@jit_internal
def _count_pending_requests(feed: FeedRow, item: ItemRow) -> int:
    """Return the requests without `candidates` that the item's window does not include yet."""
    return (feed.catalogue_request_count - item.catalogue_request_count) * item.is_active


@jit_internal
def compute_item_merit(feed: FeedRow, group: GroupRow, item: ItemRow) -> float:
    """Return the item's merit in the window, without `RESOLVED_MERIT` or `get_merit_factor`."""
    weight = item.window[constants.MERIT_WEIGHT]
    weight += _count_pending_requests(feed, item) * item.catalogue_weight
    strength = feed.prior_strengths[ITEM_LEVEL]
    return weight * effects.estimate_effect(item.effect, get_item_prior(group, item), strength)


@jit_internal
def _sum_group(
    state: State,
    feed: FeedRow,
    group: GroupRow,
    sums: GroupStatisticsRow,
    items: Array[ItemStatisticsRow],
    item_count: int,
) -> int:
    item_row = as_int(group.first_item)
    while item_row:
        item = state.items[item_row]
        merit = add_item_statistics(state, feed, group, item, sums)
        if len(items):
            row = items[item_count]
            row.item_row, row.request_count, row.merit = (
                item_row,
                _count_requests(feed, item),
                merit,
            )
        item_row, item_count = get_next_row(state, item), item_count + 1
    finish_group_statistics(state, feed, group, feed.prior_strengths[GROUP_LEVEL], sums)
    sums.recent_clicks, sums.recent_expected_clicks = (
        group.recent_clicks,
        group.recent_expected_clicks,
    )
    return item_count


@jit_internal
def _count_requests(feed: FeedRow, item: ItemRow) -> float:
    return item.window[constants.REQUEST_COUNT] + _count_pending_requests(feed, item)


@jit_internal
def add_item_statistics(
    state: State, feed: FeedRow, group: GroupRow, item: ItemRow, sums: GroupStatisticsRow
) -> float:
    """Add an item to the sums of `group`, its group or one of its values. Return its merit.

    Until `finish_group_statistics`, `merit_loadings` holds the gradient of the merit.
    """
    item_group, strength = state.groups[item.group], feed.prior_strengths[ITEM_LEVEL]
    factor = get_merit_factor(group, item_group)
    window, effect = item.window, item.effect
    merit = factor * compute_item_merit(feed, item_group, item)
    total_merit = merit + factor * window[constants.RESOLVED_MERIT]
    shape = effects.compute_posterior_shape(strength, effect.clicks)
    shrinkage = effects.add_effect_response(
        effect, get_item_prior(item_group, item), strength, merit, sums.merit_loadings
    )
    is_candidate = item.key == item.id_key and _count_requests(feed, item) > 0
    impact, clicks = window[constants.CLICK_VALUE], window[constants.CLICKS]
    sums.item_count += is_candidate
    sums.unseen_item_count += is_candidate and window[constants.EXPOSURE] + effect.exposure == 0
    sums.exposure += window[constants.EXPOSURE]
    sums.clicks += clicks
    sums.impact += impact
    sums.merit += total_merit
    sums.merit_variance += merit * merit / shape * (shrinkage + (1 - shrinkage) * feed.dispersion)
    sums.prior_merit += merit * shrinkage
    if clicks > 0:
        sums.impact_variance += feed.dispersion * impact * impact / clicks
        shared_impact = feed.dispersion * impact * min(1.0, max(0.0, effect.clicks) / clicks)
        sums.covariance += shared_impact * merit / shape
        sums.shrunk_impact += shared_impact * shrinkage
    return total_merit


@jit_internal
def finish_group_statistics(
    state: State, feed: FeedRow, group: GroupRow, strength: float, sums: GroupStatisticsRow
) -> None:
    """Add the errors of the parameters, and of the group's effect, whose prior has `strength`."""
    gradient = state.observation[0].features
    for index in range(PARAMETER_COUNT):
        gradient[index], sums.merit_loadings[index] = sums.merit_loadings[index], 0.0
    group_variance = _add_group_response(feed, group, strength, sums.prior_merit, gradient)
    sums.merit_variance += sums.prior_merit**2 * group_variance
    sums.covariance += sums.shrunk_impact * sums.prior_merit * group_variance
    terms = group.merit_terms
    other_variance = terms.variance / terms.recorded**2 if terms.recorded > MIN_MERIT else 0.0
    other_variance += group.merit_correction_variance + compute_approximation_variance(state, feed)
    sums.merit_variance += sums.merit**2 * other_variance
    _add_log_gradient(terms, sums.merit, gradient)
    _add_loadings(state, feed, gradient, sums.merit_loadings)
    sums.exposure_correction = sums.exposure * (get_restatement(group.exposure_terms) - 1)
    _clear_gradient(gradient)
    _add_log_gradient(group.exposure_terms, sums.exposure, gradient)
    _add_loadings(state, feed, gradient, sums.exposure_loadings)


@jit_internal
def add_selection_loadings(
    state: State,
    feed: FeedRow,
    group: GroupRow,
    mean_show_rate: float,
    sums: GroupStatisticsRow,
) -> None:
    gradient = state.observation[0].features
    _clear_gradient(gradient)
    add_selection_gradient(feed, group, sums.merit, mean_show_rate, gradient)
    if gradient[RANK + 1]:
        _add_loadings(state, feed, gradient, sums.merit_loadings)
        # The estimate omits this term, so the shift includes its value at the current parameters.
        sums.merit_loadings[PARAMETER_COUNT] += gradient[RANK + 1] * feed.parameters[RANK + 1]


@jit_internal
def describe_control(
    state: State, feed: FeedRow, group: GroupRow, sums: GroupStatisticsRow
) -> None:
    """Copy the group's share, and its boost in the arm that has had the most controller steps."""
    sums.has_name, sums.has_share, sums.share = group.key != 0, group.has_share, group.share
    best = arm_group = state.arm_groups[group.first_arm_group]
    while arm_group.arm:
        best = arm_group if arm_group.step_count > best.step_count else best
        arm_group = state.arm_groups[arm_group.next]
    sums.boost = best.boost * feed.uses_controller
    is_absent = group.share > 0 and not group.active_item_count and feed.ranking_count > 0
    sums.is_short = is_absent or (best.slack < 0 and sums.boost > 0)


@jit_internal
def _add_utility_errors(
    state: State, feed: FeedRow, group: GroupRow, sums: FeedStatisticsRow
) -> None:
    """Add the errors of the group's effects to those of the difference from upstream utility."""
    gradient, strength = state.posterior[0].gradient, feed.prior_strengths[ITEM_LEVEL]
    prior_excess, item = 0.0, state.items[group.first_item]
    while item.group:
        if item.excess_utility_weight:
            excess = item.excess_utility_weight * item.base_relevance
            excess /= feed.upstream_utility_terms.restated
            shape = effects.compute_posterior_shape(strength, item.effect.clicks)
            sums.utility_variance += excess * excess / shape
            prior_excess += excess * effects.add_effect_response(
                item.effect, get_item_prior(group, item), strength, excess, gradient
            )
        item = get_next_item(state, item)
    sums.utility_variance += prior_excess**2 * _add_group_response(
        feed, group, feed.prior_strengths[GROUP_LEVEL], prior_excess, gradient
    )


@jit_internal
def _finish_utility(state: State, feed: FeedRow, sums: FeedStatisticsRow) -> None:
    shown, upstream = feed.utility_terms, feed.upstream_utility_terms
    sums.utility_restatement = get_restatement(shown) / get_restatement(upstream)
    if upstream.recorded > 0:
        gradient = state.posterior[0].gradient
        sums.utility_variance += max(0.0, shown.variance) / upstream.recorded**2
        _add_log_gradient(shown, 1.0, gradient)
        _add_log_gradient(upstream, -1.0, gradient)
        _add_loadings(state, feed, gradient, sums.utility_loadings)
