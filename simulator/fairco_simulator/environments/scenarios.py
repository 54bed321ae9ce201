"""The scenarios by name."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fairco.errors import FaircoError
from fairco_simulator.environments import deployment, movies, news, synthetic
from fairco_simulator.environments.environment import Environment
from fairco_simulator.environments.marketplace import create_marketplace
from fairco_simulator.environments.upstream import UpstreamConfig, create_upstream_environment
from fairco_simulator.environments.user_models import create_user_model

Factory = Callable[..., Environment]
"""Takes a seed, and the scenario's parameters as keywords."""


def _define_upstream(**defaults: Any) -> Factory:
    def create_environment(seed: int, **parameters: Any) -> Environment:
        return create_upstream_environment(seed, UpstreamConfig(**defaults | parameters))

    return create_environment


_create_underrated = _define_upstream(max_underrating=0.4)
_create_costly = _define_upstream(quality_ratio=8.0, item_sd=0.2, observed_user_sd=0.3)
_create_ungrouped = _define_upstream(max_underrating=0.4, ungrouped_share=0.2)
_create_query_skewed = _define_upstream(query_count=20, query_group_skew=2.0, max_underrating=0.4)
_MISJUDGED = {"item_count": 300, "max_underrating": 0.4, "item_error_sd": 0.8}
_EQUAL_GROUPS = {"item_count": 6_000, "quality_ratio": 1.0, "identical_groups": True}
_create_starved = _define_upstream(**_EQUAL_GROUPS, group_count=30, first_group_bias=0.62)
_create_many_equal = _define_upstream(**_EQUAL_GROUPS, group_count=200)


def _create_rollout(
    seed: int,
    sends_arms: bool = False,
    shadow_count: int = 10_000,
    live_count: int = 6_000,
    **parameters: Any,
) -> Environment:
    environment = _create_underrated(seed, **parameters)
    return deployment.add_rollout(environment, sends_arms, shadow_count, live_count)


def _create_max_loss(seed: int, max_loss: float = 0.02, **parameters: Any) -> Environment:
    return replace(_create_costly(seed, **parameters), settings={"max_loss": max_loss})


def _create_ungrouped_shares(seed: int, **parameters: Any) -> Environment:
    """The target is an equal share for each group. The shares sum to 1."""
    environment = _create_ungrouped(seed, **parameters)
    names = [name for name in environment.group_names if name is not None]
    return replace(environment, settings={"shares": dict.fromkeys(names, 1 / len(names))})


def _create_advertisements(
    seed: int, reports_layout: bool = True, **parameters: Any
) -> Environment:
    environment = deployment.add_advertisements(_create_query_skewed(seed, **parameters))
    return replace(environment, reports_layout=reports_layout)


def _create_filtering(seed: int, reports_layout: bool = True, **parameters: Any) -> Environment:
    environment = deployment.add_filtering(_create_underrated(seed, **parameters), seed)
    return replace(environment, reports_layout=reports_layout)


def _create_movies(seed: int, data: Path | None = None, groups: Path | None = None) -> Environment:
    if not (data or groups):
        return movies.create_movies(seed)
    from fairco_simulator.environments.movielens import read_population  # loads DuckDB

    return movies.create_movies(seed, read_population(data, groups))


def _create_genre_search(seed: int, data: Path | None = None) -> Environment:
    from fairco_simulator.environments.genre_search import create_genre_search  # loads DuckDB

    return create_genre_search(seed, data)


UPSTREAM_SCENARIOS: dict[str, Factory] = {
    "calibrated": _define_upstream(),
    "underrated": _create_underrated,
    "logits": _define_upstream(scale="logit"),
    "bm25": _define_upstream(scale="bm25", query_count=100),
    **{
        f"{scale}-scores": _define_upstream(max_underrating=0.4, scale=scale)
        for scale in ("rank", "distance", "tiered", "pinned")
    },
    "misjudged": _define_upstream(**_MISJUDGED),
    "misjudged-points": _define_upstream(**_MISJUDGED, scale="points"),
    "noisy-scores": _define_upstream(max_underrating=0.4, item_error_sd=0.3, score_noise_sd=0.8),
    "replaced": _define_upstream(max_underrating=0.4, replacement_scale="points"),
    "active-users": _define_upstream(max_underrating=0.4, activity_sd=0.7),
    "no-scores": _define_upstream(max_underrating=0.4, sends_scores=False),
    "shadow": lambda seed, **sizes: deployment.add_shadowing(_create_underrated(seed, **sizes)),
    "rollout": _create_rollout,
    "rollout-arms": lambda seed, **sizes: _create_rollout(seed, sends_arms=True, **sizes),
    "revenue": _define_upstream(value_sd=0.8),
    "ungrouped": _create_ungrouped,
    "ungrouped-shares": _create_ungrouped_shares,
    "costly-fairness": _create_costly,
    "max-loss": _create_max_loss,
    "advertisements": _create_advertisements,
    "filtering": _create_filtering,
    "starved-seller": lambda seed, **sizes: deployment.add_shadowing(
        _create_starved(seed, **sizes)
    ),
    "equal-sellers": lambda seed, **sizes: deployment.add_shadowing(
        _create_many_equal(seed, **sizes)
    ),
    "attributes": create_marketplace,
    "movielens": _create_genre_search,
}
_FIXED_SIZES = {
    "bm25": ("query_count",),
    "misjudged": ("item_count",),
    "misjudged-points": ("item_count",),
    "attributes": ("group_count",),
    "advertisements": ("query_count",),
    **dict.fromkeys(
        ("starved-seller", "equal-sellers", "movielens"),
        ("item_count", "group_count", "query_count"),
    ),
}
SCENARIOS: dict[str, Factory] = {
    "news-majority": news.create_news_majority,
    "news": news.create_news,
    "top-k": synthetic.create_top_k,
    "late-clicks": synthetic.create_late_clicks,
    "rare-clicks": synthetic.create_rare_clicks,
    "churn": synthetic.create_churn,
    "search": synthetic.create_search,
    "sellers": synthetic.create_sellers,
    "taste-change": synthetic.create_taste_change,
    "steep-attention": synthetic.create_steep_attention,
    "rare-queries": synthetic.create_rare_queries,
    "films": _create_movies,
    "personal": movies.create_personal,
    "noise-features": movies.create_noise_features,
    **UPSTREAM_SCENARIOS,
}


def require_scenario(name: str) -> Factory:
    if name not in SCENARIOS:
        raise FaircoError(f"unknown scenario {name!r}; expected one of {', '.join(SCENARIOS)}")
    return SCENARIOS[name]


def create_scenario(
    name: str,
    seed: int,
    user_model: str | None = None,
    shadow: bool = False,
    request_count: int | None = None,
    **parameters: Any,
) -> Environment:
    """Build a scenario's environment.

    Args:
        user_model: A key of `USER_MODELS`. Default: the scenario's, which is position-based.
        shadow: Send every request as an impression of the upstream order.
        request_count: The length of the run. Default: the scenario's.
        parameters: Passed to the scenario's factory; for most upstream scenarios, these are fields
            of `UpstreamConfig`.
    """
    environment = require_scenario(name)(seed, **parameters)
    if request_count is not None:
        environment = replace(environment, request_count=request_count)
    if user_model is not None:
        page_length = environment.user_model.page_length
        environment = replace(environment, user_model=create_user_model(user_model, page_length))
    return deployment.add_shadowing(environment) if shadow else environment


def draw_sizes(name: str, seed: int) -> dict[str, int]:
    """Draw the sizes that an upstream scenario leaves open, as parameters for `create_scenario`.

    The catalogue is log-uniform from 500 to 50,000 items, with 5 to 20 groups. A third of the seeds
    have no queries, and the others 2 to 100.
    """
    rng = np.random.default_rng([seed, 4])
    sizes = {
        "item_count": round(500 * 100 ** rng.random()),
        "group_count": int(rng.integers(5, 21)),
        "query_count": int(rng.integers(2, 101)) * (seed % 3 > 0),
    }
    fixed = _FIXED_SIZES.get(name, ()) if name in UPSTREAM_SCENARIOS else sizes
    return {key: size for key, size in sizes.items() if key not in fixed}
