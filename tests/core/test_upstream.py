"""Default settings behind an upstream ranker: utility, true fairness and the report's accuracy."""

import pandas as pd
import pytest

from fairco_simulator.environments.scenarios import draw_sizes
from fairco_simulator.evaluation import run_scenario

SEEDS = range(900, 903)


def measure_scenario(name, seeds=SEEDS, **parameters):
    """Return a row of measures per seed. Each seed draws its own sizes."""
    results = (run_scenario(name, seed, **draw_sizes(name, seed), **parameters) for seed in seeds)
    return pd.DataFrame(result.compute_measures() for result in results)


@pytest.mark.parametrize(
    ("name", "user_model", "min_launch_share", "min_steady_share", "max_unfairness"),
    [
        ("underrated", None, 0.98, 0.99, 0.04),
        ("logits", None, 0.98, 0.99, 0.04),
        ("bm25", None, 0.98, 0.99, 0.04),
        ("misjudged", None, 0.85, 0.94, 0.05),
        ("revenue", None, 0.97, 0.98, 0.05),
        ("underrated", "dbn", 0.98, 0.99, 0.06),
    ],
)
def test_launch_keeps_utility_and_is_fair(
    name, user_model, min_launch_share, min_steady_share, max_unfairness
):
    means = measure_scenario(name, range(900, 908), user_model=user_model).mean()

    assert means.launch_share >= min_launch_share
    assert means.steady_share >= min_steady_share
    assert means.unfairness <= max_unfairness < means.upstream_unfairness


@pytest.mark.parametrize(
    ("name", "user_model", "seed_count", "max_unfairness"),
    [
        ("distance-scores", None, 6, 0.04),
        ("tiered-scores", None, 6, 0.04),
        ("pinned-scores", None, 6, 0.04),
        ("underrated", "trust", 12, 0.05),
    ],
)
def test_launch_with_ten_groups_keeps_utility_and_is_fair(
    name, user_model, seed_count, max_unfairness
):
    """With twenty groups, each has too few clicks for these bounds."""
    seeds = range(900, 900 + seed_count)
    results = (run_scenario(name, seed, user_model=user_model) for seed in seeds)
    means = pd.DataFrame(result.compute_measures() for result in results).mean()

    assert means.launch_share >= 0.98
    assert means.steady_share >= 0.99
    assert means.unfairness <= max_unfairness < means.upstream_unfairness


@pytest.mark.parametrize("name", ["rollout", "rollout-arms"])
def test_live_users_do_not_repay_shadowed_deficit(name):
    measures = run_scenario(name, SEEDS[0]).compute_measures()

    assert measures["launch_share"] >= 0.98
    assert measures["unfairness"] <= 0.08


def test_max_loss_bounds_true_loss():
    result = run_scenario("max-loss", SEEDS[0])

    measures = result.compute_measures()
    assert 0.015 <= measures["loss"] <= 0.025 < measures["reference_loss"]
    assert measures["unfairness"] < 0.8 * measures["upstream_unfairness"]
    assert result.report["max_loss_binds"]


@pytest.mark.parametrize("name", ["ungrouped", "ungrouped-shares"])
def test_ungrouped_items_get_mean_exposure_per_merit(name):
    assert 0.95 <= measure_scenario(name).ungrouped_ratio.mean() <= 1.05


def test_shadow_mode_intervals_cover_true_unfairness():
    measures = pd.concat(
        measure_scenario("shadow", user_model=user_model)
        for user_model in ("position", "trust", "dbn")
    )

    assert measures.covered.sum() >= len(measures) - 1
    assert measures.interval_width.mean() <= 0.15


def test_shadow_mode_intervals_cover_true_unfairness_behind_logits():
    measures = measure_scenario("logits", range(8), user_model="dbn", shadow=True)

    assert measures.covered.all()
    assert measures.interval_width.mean() <= 0.1


@pytest.mark.parametrize(("name", "max_width"), [("misjudged", 0.15), ("misjudged-points", 0.16)])
def test_live_intervals_cover_true_unfairness_under_trust_bias_behind_weak_engine(name, max_width):
    measures = measure_scenario(name, range(900, 920), user_model="trust")

    assert measures.covered.sum() >= 15  # at 90% coverage, fewer has a probability of 1%
    assert measures.interval_width.mean() <= max_width
    assert measures.unfairness.mean() <= 0.1  # about 0.14 if trust bias is missed


@pytest.mark.parametrize("name", ["advertisements", "filtering"])
def test_reported_layout_keeps_feed_fair(name):
    assert run_scenario(name, SEEDS[0]).actual.unfairness <= 0.05


def test_verdict_names_starved_seller():
    assert measure_scenario("starved-seller", SEEDS[:2]).named_worst_group.all()


def test_verdict_on_equal_sellers_is_not_unfair():
    assert not measure_scenario("equal-sellers", SEEDS[:2]).called_unfair.any()


def test_order_without_scores_is_enough_to_be_fair():
    measures = measure_scenario("no-scores", range(900, 906))

    assert measures.unfairness.mean() <= 0.06
    assert measures.covered.sum() >= len(measures) - 1
