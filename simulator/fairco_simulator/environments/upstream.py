"""Environments behind a personalised upstream ranker.

relevance      = mean × group effect × item effect × query-item effect × observed user effect
attractiveness = relevance × unobserved user effect
score          = scale(relevance × group bias × item error × score noise × value)

The item, query-item and user effects, the item error and the noise are log-normal with mean 1.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fairco.errors import FaircoError
from fairco_simulator.environments.environment import Environment, RequestBatch
from fairco_simulator.environments.synthetic import create_group_names, draw_zipf_queries
from fairco_simulator.environments.user_models import create_default_model

Scale = Literal[
    "probability", "logit", "bm25", "points", "root", "rank", "distance", "tiered", "pinned"
]
Float32s = NDArray[np.float32]

_REQUEST_COUNT = 30_000
_MAX_RELEVANCE = 0.95
_MEAN_VALUE = 20.0
_TIER_RELEVANCE, _PINNED_FRACTION = 0.03, 0.1


@dataclass(frozen=True, kw_only=True)
class UpstreamConfig:
    """The parameters of an environment. Each `_sd` is a standard deviation on the log scale.

    Attributes:
        query_count: With 0, requests have no query and sample the whole catalogue.
        pool_size: The items that match a query, of which a request samples `candidate_count`.
            Default: `item_count / query_count`, and at least twice `candidate_count`.
        quality_ratio: The best group's mean relevance over the worst group's.
        query_group_skew: The weight, in a query's pool, of the groups whose index has the same
            parity as the query's.
        identical_groups: Give every group the same item effects.
        activity_sd: Of an unobserved factor that all of a request's candidates share.
        scale: The monotone function that turns the estimated relevance into a score.
        max_underrating: The group biases are evenly spaced from 1 - `max_underrating` to 1.
        first_group_bias: A further bias on the first group.
        item_error_sd: Of the upstream ranker's fixed error on each item.
        score_noise_sd: Of its error on each candidate, which every request draws again.
        replacement_scale: At request `replacement_index`, a ranker with this scale and new errors
            takes over.
        value_sd: Of the items' values. With 0, requests have no `values`.
        ungrouped_share: The fraction of the items whose group is not sent.
    """

    item_count: int = 5_000
    group_count: int = 10
    query_count: int = 0
    candidate_count: int = 50
    pool_size: int | None = None
    k: int = 10

    mean_relevance: float = 0.05
    quality_ratio: float = 1.3 / 0.7
    item_sd: float = 0.5
    query_item_sd: float = 0.3
    query_group_skew: float = 1.0
    identical_groups: bool = False
    observed_user_sd: float = 0.7
    unobserved_user_sd: float = 0.4
    activity_sd: float = 0.0

    scale: Scale = "probability"
    max_underrating: float = 0.0
    first_group_bias: float = 1.0
    item_error_sd: float = 0.0
    score_noise_sd: float = 0.0
    replacement_scale: Scale | None = None
    replacement_index: int = _REQUEST_COUNT // 2
    sends_scores: bool = True

    value_sd: float = 0.0
    ungrouped_share: float = 0.0

    def __post_init__(self) -> None:
        if not self.k <= self.candidate_count <= self.get_pool_size() <= self.item_count:
            raise FaircoError(
                f"expected k ({self.k}) <= candidate_count ({self.candidate_count}) <= "
                f"pool_size ({self.get_pool_size()}) <= item_count ({self.item_count})"
            )

    def get_pool_size(self) -> int:
        if not self.query_count:
            return self.item_count
        default = max(2 * self.candidate_count, self.item_count // self.query_count)
        return self.pool_size or min(self.item_count, default)


def draw_log_normal(rng: np.random.Generator, sd: float, shape: int | tuple[int, ...]) -> Float32s:
    """Return log-normal factors with mean 1."""
    factors: Float32s = np.exp(rng.standard_normal(shape, np.float32) * sd - sd * sd / 2)
    return factors


class _UpstreamRanker:
    """Scores candidates, with a fixed multiplicative error per group and per item."""

    def __init__(
        self,
        rng: np.random.Generator,
        config: UpstreamConfig,
        groups: NDArray[np.int32],
        item_bias: Float32s | float,
        scale: Scale,
    ) -> None:
        self._rng, self._scale, self._noise_sd = rng, scale, config.score_noise_sd
        group_bias = rng.permutation(np.linspace(1 - config.max_underrating, 1, config.group_count))
        group_bias[0] *= config.first_group_bias
        item_error = draw_log_normal(rng, config.item_error_sd, config.item_count)
        self._bias = (group_bias[groups] * item_error * item_bias).astype(np.float32)
        self._query_scales = self._draw_query_scales(config.query_count)

    def compute_scores(
        self, candidates: NDArray[np.int32], merit: Float32s, queries: NDArray[np.int64] | None
    ) -> Float32s:
        estimate: Float32s = merit * self._bias[candidates]
        if self._noise_sd:
            estimate *= draw_log_normal(self._rng, self._noise_sd, estimate.shape)
        if self._scale == "probability":
            return estimate
        if self._scale == "root":
            return np.sqrt(estimate)
        if self._scale == "rank":  # as reciprocal rank fusion gives
            return (1 / (61 + (-estimate).argsort().argsort())).astype(np.float32)
        if self._scale == "distance":
            return -(estimate**-0.5)
        if self._scale == "tiered":
            return np.log(estimate) + np.float32(1_000) * (estimate > _TIER_RELEVANCE)
        if self._scale == "pinned":
            is_pinned = self._rng.random((len(estimate), 1)) < _PINNED_FRACTION
            is_best = estimate == estimate.max(axis=1, keepdims=True)
            return np.where(is_pinned & is_best, np.float32(1e30), estimate)
        if self._scale == "bm25":
            # As with BM25, the scores are positive, and their level and range depend on the query.
            scales = self._draw_query_scales(len(estimate))
            level, slope = scales if queries is None else self._query_scales[:, queries]
            scores: Float32s = level + slope * np.log1p(200 * estimate)
            return scores
        logit: Float32s = np.log(estimate / np.maximum(1 - estimate, 1 - _MAX_RELEVANCE))
        return logit if self._scale == "logit" else 100 + 10 * logit

    def _draw_query_scales(self, count: int) -> Float32s:
        levels, slopes = self._rng.uniform(0, 15, count), 3 * draw_log_normal(self._rng, 0.5, count)
        return np.array([levels, slopes], np.float32)[..., None]


def create_upstream_environment(
    seed: int,
    config: UpstreamConfig,
    item_effects: Float32s | float = 1.0,
    item_bias: Float32s | float = 1.0,
) -> Environment:
    """Build the environment. Item i is in group i mod `group_count`.

    Args:
        item_effects: Per item, a further factor on its relevance.
        item_bias: Per item, a further factor on the upstream ranker's estimate.
    """
    # Separate streams give configurations that differ in one respect the same users.
    catalogue_rng, ranker_rng, user_rng, value_rng = np.random.default_rng(seed).spawn(4)
    groups = np.arange(config.item_count, dtype=np.int32) % config.group_count
    item_relevance = _draw_item_relevance(catalogue_rng, config, groups)
    item_relevance *= item_effects
    pools = _draw_pools(catalogue_rng, config, groups)
    query_item_sd = config.query_item_sd if config.query_count else 0.0
    pool_relevance = item_relevance[pools] * draw_log_normal(
        catalogue_rng, query_item_sd, pools.shape
    )
    item_values = _draw_item_values(value_rng, config, groups) if config.value_sd else None
    ranker = _UpstreamRanker(ranker_rng, config, groups, item_bias, config.scale)
    replacement = config.replacement_scale and _UpstreamRanker(
        ranker_rng, config, groups, item_bias, config.replacement_scale
    )
    # One candidate comes from each stratum of the pool, so none is drawn twice.
    strata = np.linspace(0, pools.shape[1], config.candidate_count + 1).astype(np.int32)

    def draw_requests(first: int, count: int) -> RequestBatch:
        shape = count, config.candidate_count
        offsets = user_rng.integers(1 << 30, size=shape, dtype=np.int32) % np.diff(strata)
        cells, queries = strata[:-1] + offsets, None
        if config.query_count:
            queries = draw_zipf_queries(user_rng, config.query_count, count)
            cells = cells + queries[:, None] * pools.shape[1]
        candidates = pools.take(cells)
        user_effects = draw_log_normal(user_rng, config.observed_user_sd, shape)
        relevance = np.minimum(pool_relevance.take(cells) * user_effects, _MAX_RELEVANCE)
        merit = relevance if item_values is None else relevance * item_values[candidates]
        scores = ranker.compute_scores(candidates, merit, queries)
        if replacement:
            replaced = np.arange(first, first + count) >= config.replacement_index
            scores[replaced] = replacement.compute_scores(candidates, merit, queries)[replaced]
        order = np.argsort(-scores, axis=1) + np.arange(count)[:, None] * shape[1]
        candidates, relevance = candidates.take(order), relevance.take(order)
        unobserved = draw_log_normal(user_rng, config.unobserved_user_sd, shape)
        unobserved *= draw_log_normal(user_rng, config.activity_sd, (count, 1))
        return RequestBatch(
            candidates,
            np.minimum(relevance * unobserved, 1),
            relevance,
            queries,
            scores.take(order) if config.sends_scores else None,
            values=None if item_values is None else item_values[candidates],
        )

    group_names = create_group_names(config.group_count)
    if config.ungrouped_share:
        group_names.append(None)
        is_ungrouped = catalogue_rng.random(config.item_count) < config.ungrouped_share
        groups = np.where(is_ungrouped, np.int32(config.group_count), groups)
    user_model = create_default_model(config.k)
    return Environment(group_names, groups, config.k, user_model, draw_requests, _REQUEST_COUNT)


def _draw_item_relevance(
    rng: np.random.Generator, config: UpstreamConfig, groups: NDArray[np.int32]
) -> Float32s:
    quality = rng.permutation(np.linspace(1, config.quality_ratio, config.group_count))
    item_effects = draw_log_normal(rng, config.item_sd, config.item_count)
    if config.identical_groups:
        item_effects = item_effects[np.arange(config.item_count) // config.group_count]
    relevance: Float32s = (quality[groups] * item_effects).astype(np.float32)
    relevance *= config.mean_relevance / relevance.mean()
    return relevance


def _draw_item_values(
    rng: np.random.Generator, config: UpstreamConfig, groups: NDArray[np.int32]
) -> Float32s:
    """A tenth of the variance in log value is between the groups."""
    group_levels = draw_log_normal(rng, config.value_sd * 0.1**0.5, config.group_count)
    item_levels = draw_log_normal(rng, config.value_sd * 0.9**0.5, config.item_count)
    values: Float32s = _MEAN_VALUE * group_levels[groups] * item_levels
    return values


def _draw_pools(
    rng: np.random.Generator, config: UpstreamConfig, groups: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Return a row of item indexes per query, in random order; one row if there are no queries."""
    pools = np.empty((max(1, config.query_count), config.get_pool_size()), np.int32)
    for query, pool in enumerate(pools):
        probabilities = None
        if config.query_group_skew != 1:
            weights = np.where(groups % 2 == query % 2, config.query_group_skew, 1.0)
            probabilities = weights / weights.sum()
        matches = rng.choice(config.item_count, len(pool), replace=False, p=probabilities)
        pool[:] = rng.permutation(matches)
    return pools
