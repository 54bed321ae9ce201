"""The `fairco` policy on default settings, with no upstream scores."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fairco import Click, Impression, Item, Ranker, Request, Settings
from fairco.metrics import compute_unfairness
from fairco_simulator import offline
from fairco_simulator.environments import synthetic
from fairco_simulator.evaluation import measure_outcome, run_scenario
from fairco_simulator.experiments.controller_comparison import TARGETS, compare_with_reference

T = 1.8e9


def run_environment(environment, seed=0, **settings):
    """Return the true outcome and the feed's report."""
    settings = Settings(criterion=environment.criterion, **settings)
    run = offline.run_environment(environment, settings, seed)
    outcome = measure_outcome(environment, run.requests, run.pages)
    return outcome, run.ranker.report()["feeds"]["default"]


@pytest.mark.parametrize("name", TARGETS)
def test_fairco_meets_scenario_targets_and_ips_does_not(name):
    is_near_target = name in ("rare-clicks", "churn", "taste-change")
    seeds = range(500, 516 if is_near_target else 504)
    fairco = np.mean([compare_with_reference(name, seed, [Settings()])[0] for seed in seeds], 0)
    (ips,) = compare_with_reference(name, 500, [Settings("ips")])

    assert fairco[0] <= TARGETS[name].unfairness < ips[0]
    assert fairco[1] >= TARGETS[name].clicks


def test_rare_queries_keep_upstream_utility_and_are_fair():
    actual, _ = run_environment(synthetic.create_rare_queries(500))
    upstream, _ = run_environment(synthetic.create_rare_queries(500), policy="upstream")

    assert actual.unfairness < 0.05 and upstream.unfairness > 0.3
    assert actual.steady_utility >= 0.95 * upstream.steady_utility


def test_strength_trades_clicks_for_fairness():
    none, some, full = (
        run_environment(synthetic.create_sellers(1), strength=s)[0] for s in (0, 0.4, 1)
    )

    assert none.unfairness > some.unfairness > full.unfairness
    assert min(none.steady_utility, some.steady_utility) > full.steady_utility


def test_position_bias_is_learnt():
    environment = synthetic.create_steep_attention(1)
    _, feed = run_environment(environment)

    assert feed["position_bias_source"] == "learnt"
    assert feed["position_bias"] == pytest.approx(environment.position_bias, abs=0.04)


def test_configured_position_bias_is_used_without_swaps():
    ranker = Ranker(Settings(position_bias=[0.9, 0.4, 0.123]))
    for n in range(200):
        request = Request(str(n), ts=T + n, k=3, candidates=list("abcd"), groups=list("LLRR"))
        scores = [terms.score for terms in ranker.explain(request)]
        ranking = ranker.rank(request)
        assert scores == sorted(scores, reverse=True)
        assert ranking.propensities == [0.9, 0.4, 0.123] and ranking.placement[:2] == [1, 1]


def test_placement_is_swap_probability():
    ranker = Ranker()
    rankings = ranker.rank_many(
        [Request(str(n), k=3, candidates=list("abc")) for n in range(20_000)]
    )

    assert np.mean([1 / ranking.placement[0] for ranking in rankings]) == pytest.approx(3, rel=0.1)


def test_infeasible_group_is_reported_without_windup():
    ranker, rng = Ranker(Settings(position_bias=[1.0] * 5)), np.random.default_rng(0)
    ranker.add_many([Item("star", "few"), *(Item(str(n), "many") for n in range(6))])
    attractiveness = {"star": 0.9}

    def run_requests(indexes):
        for n in indexes:
            for item in ranker.rank(Request(str(n), ts=T + n, k=5)).items:
                if rng.random() < attractiveness.get(item, 0.1):
                    ranker.record(Click(str(n), item, ts=T + n))
        return ranker.report()["feeds"]["default"]

    short = run_requests(range(4_000))
    ranker.add_many([Item(f"new-{n}", "few") for n in range(8)])
    recovered = run_requests(range(4_000, 5_000))

    assert short["short_groups"] == ["few"] and short["groups"]["few"]["boost"] <= 2
    assert recovered["short_groups"] == [] and recovered["groups"]["few"]["boost"] < 1


def test_external_rankings_do_not_move_boosts():
    ranker, fields = Ranker(), {"candidates": ["a", "b"], "groups": ["L", "R"]}
    ranker.rank_many([Request(str(n), k=1, **fields) for n in range(200)])

    def get_boosts():
        groups = ranker.report()["feeds"]["default"]["groups"]
        return {name: group["boost"] for name, group in groups.items()}

    expected = get_boosts()
    ranker.observe_many([Impression(request_id=f"f{n}", items=["a"], **fields) for n in range(200)])

    assert get_boosts() == expected and any(expected.values())


@pytest.mark.parametrize("shares", [None, {"L": 0.9, "R": 0.1}])
def test_ungrouped_items_get_exposure_by_merit_and_are_counted_apart(shares):
    ranker = Ranker(Settings(shares=shares))
    fields = {"candidates": list("abcdef"), "groups": ["L", "L", "R", "R", None, None]}
    ranker.rank_many([Request(str(n), k=2, **fields) for n in range(5_000)])

    feed = ranker.report()["feeds"]["default"]
    assert feed["ungrouped"]["of_due"] == pytest.approx(1, abs=0.05)
    assert set(feed["groups"]) == {"L", "R"}


def test_sampled_catalogue_is_fair():
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=3_000)
    attractiveness = (rng.gamma(4, 0.05, 3_000) * np.linspace(0.6, 1.4, 4)[groups]).clip(0, 1)
    ranker = Ranker(Settings(position_bias=[1.0] * 10))
    ranker.add_many([Item(str(n), str(group)) for n, group in enumerate(groups)])
    shown = []
    for start in range(0, 30_000, 20):
        rankings = ranker.rank_many(
            [Request(str(n), ts=T + n / 20) for n in range(start, start + 20)]
        )
        shown.append(np.array([ranking.items for ranking in rankings], int))
        rows, positions = np.nonzero(rng.random((20, 10)) < attractiveness[shown[-1]])
        ranker.record_many(
            [
                Click(str(start + r), str(shown[-1][r, p]))
                for r, p in zip(rows, positions, strict=True)
            ]
        )
    late = np.concatenate(shown[len(shown) // 2 :]).ravel()

    assert compute_unfairness(np.bincount(groups[late]), np.bincount(groups, attractiveness)) < 0.1
    assert attractiveness[late].mean() > 2 * attractiveness.mean()


def test_periodic_activity_is_not_drift():
    utility_ratios = []
    for seed in range(4):
        environment = synthetic.create_top_k(seed)
        requests = environment.draw_requests(0, environment.request_count)
        activity = 0.75 + 0.25 * np.sin(np.arange(environment.request_count) / 1_500)[:, None]
        periodic = replace(
            requests, attractiveness=(requests.attractiveness * activity).astype(np.float32)
        )

        steady, varying = (
            measure_outcome(
                environment,
                requests,
                offline.run_requests(environment, variant, Settings(), 0).pages,
            )
            for variant in (requests, periodic)
        )

        assert varying.unfairness < 0.08
        utility_ratios.append(varying.steady_utility / steady.steady_utility)

    assert np.mean(utility_ratios) > 0.98


def test_interval_covers_true_unfairness():
    covered = []
    for seed in range(40):
        environment = synthetic.create_top_k(seed, item_count=60)
        run = offline.run_environment(environment, Settings(strength=0.4), seed, 6_000)
        exposure = np.bincount(
            environment.groups[run.pages].ravel(), np.tile(environment.position_bias, 6_000)
        )
        truth = compute_unfairness(
            exposure, np.bincount(environment.groups, run.requests.relevance[0])
        )
        low, high = run.ranker.report()["feeds"]["default"]["unfairness_interval"]["exposure"]
        covered.append(low <= truth <= high)

    assert sum(covered) >= 35


def test_report_is_accurate_after_early_change_of_taste():
    """The first 150 users lean right and the next 150 left, which moves the context far."""
    results = (run_scenario("news-majority", seed, request_count=5_000) for seed in range(10))
    measures = pd.DataFrame(result.compute_measures() for result in results)

    assert measures.covered.sum() >= 9
    assert (measures.reported_unfairness - measures.run_unfairness).abs().mean() <= 0.03
    assert measures.run_unfairness.mean() <= 0.06


@pytest.mark.parametrize("outage", [slice(0, 8_000), slice(3_000, 12_000)])
def test_click_stream_outage_has_no_lasting_effect(outage):
    environment = synthetic.create_churn(3)
    requests = environment.draw_requests(0, environment.request_count)
    attractiveness = requests.attractiveness.copy()
    attractiveness[outage] = 0

    with_outage, without_outage = (
        measure_outcome(
            environment, requests, offline.run_requests(environment, variant, Settings(), 0).pages
        )
        for variant in (replace(requests, attractiveness=attractiveness), requests)
    )

    assert (
        with_outage.unfairness < 0.08
        and with_outage.steady_utility > 0.98 * without_outage.steady_utility
    )


def test_exploration_of_unclicked_group_ends():
    environment = synthetic.create_top_k(0, item_count=60, group_count=15)
    requests = environment.draw_requests(0, 20_000)
    is_unclicked = environment.groups == 0

    run = offline.run_requests(
        environment,
        replace(requests, attractiveness=requests.attractiveness * ~is_unclicked),
        Settings(),
        0,
    )

    assert is_unclicked[run.pages[10_000:]].mean() < 0.01


def test_instant_first_click_does_not_mature_rankings_before_their_clicks():
    environment = replace(synthetic.create_top_k(0), delay_s=90)
    ranker = Ranker()
    first = ranker.rank(Request("first", ts=offline.START_TS - 1, candidates=["test"]))
    ranker.record(Click("first", "test", ts=first.ts))
    requests = environment.draw_requests(0, 4_000)

    offline.create_simulation(environment, ranker, 0).run_requests(
        offline.compute_request_times(environment, 0, len(requests)),
        requests.candidates,
        requests.attractiveness,
    )

    feed = ranker.report()["feeds"]["default"]
    assert feed["position_bias"] == pytest.approx(environment.position_bias, abs=0.02)
