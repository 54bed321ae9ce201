"""Features through the library: two user types, each of which prefers half of the items."""

import numpy as np
import pytest

from fairco import Click, Impression, Item, Ranker, Request, Settings, limits

T, ITEMS = 1.8e9, [str(n) for n in range(20)]


def create_ranker(settings=None):
    ranker = Ranker(settings)
    ranker.add_many([Item(name, "AB"[int(name) // 10]) for name in ITEMS])
    return ranker


def run_requests(ranker, indexes, get_features=lambda user_type, n: [user_type], **options):
    """Return each user's request, ranking and clicks."""
    log, rng = [], np.random.default_rng(indexes[0])
    for n, user_type in zip(indexes, rng.integers(2, size=len(indexes)).tolist(), strict=True):
        request = Request(str(n), ts=T + n, k=5, features=get_features(user_type, n), **options)
        ranking = ranker.rank(request)
        clicks = [
            Click(request.id, item, ts=T + n)
            for position, item in enumerate(ranking.items)
            if rng.random() < (0.6 if int(item) % 2 == user_type else 0.05) / np.log2(position + 2)
        ]
        ranker.record_many(clicks)
        log.append((request, ranking, clicks))
    return log


def get_personalisation(ranker):
    return ranker.report()["feeds"]["default"]["personalisation"]


def compute_precision_at_5(ranker, features, user_type):
    """Return the fraction of the five most relevant items that `user_type` prefers."""
    explanations = ranker.explain(Request("why", features=features))
    best = sorted(explanations, key=lambda entry: -entry.relevance)[:5]
    return np.mean([int(entry.item) % 2 == user_type for entry in best])


@pytest.fixture(scope="module")
def snapshot():
    ranker = create_ranker()
    run_requests(ranker, range(1_500))
    return ranker.snapshot()


@pytest.mark.parametrize(
    "get_features",
    [
        lambda user_type, n: [user_type],
        lambda user_type, n: [1e-12 * user_type, 7.0],
        lambda user_type, n: [1.8e9 + user_type, T + n],
        lambda user_type, n: [1e300 if n == 3 else user_type, -1e308 if n % 50 == 0 else 0],
        lambda user_type, n: [user_type * (1e6 if n > 100 else 1)],
        lambda user_type, n: [0.5] if n < 100 else [0.5, user_type] + [1.0] * (n % 3),
    ],
    ids=["unit scale", "tiny", "offset", "outliers", "new unit", "more features later"],
)
def test_features_need_no_scaling(get_features):
    ranker = create_ranker()

    run_requests(ranker, range(2_000), get_features)

    assert [
        compute_precision_at_5(ranker, get_features(user_type, 2_001), user_type)
        for user_type in (0, 1)
    ] == [1, 1]


def test_explain_returns_personal_term(snapshot):
    ranker = Ranker.restore(snapshot)

    without_features, other, personal = (
        {entry.item: entry for entry in ranker.explain(Request("why", features=features))}
        for features in (None, [0.0], [1.0])
    )

    for item, entry in personal.items():
        assert (entry.personal > other[item].personal) == (int(item) % 2 == 1)
        assert without_features[item].personal == 0
        assert entry.relevance - entry.personal == pytest.approx(
            without_features[item].relevance, abs=1e-6
        )
        assert entry.score == pytest.approx(entry.relevance + entry.exploration + entry.boost)
    assert ranker.snapshot() == snapshot


def test_new_item_learns_user_preferences(snapshot):
    ranker = Ranker.restore(snapshot)
    ranker.add(Item("21", "A"))

    run_requests(ranker, range(1_500, 4_500))

    preferred, other = (
        next(
            entry
            for entry in ranker.explain(Request("why", features=[user_type]))
            if entry.item == "21"
        )
        for user_type in (1, 0)
    )
    assert preferred.relevance > 3 * other.relevance


def test_model_is_recovered_from_snapshot_and_journal(snapshot):
    ranker = create_ranker()
    run_requests(ranker, range(1_500))
    log = run_requests(ranker, range(1_500, 1_800))

    recovered = Ranker.restore(snapshot)
    for request, ranking, clicks in log:
        recovered.rank_many([request], served=[ranking])
        recovered.record_many(clicks)

    assert get_personalisation(recovered)["trust"] > 0.5
    assert recovered.report() == ranker.report()
    assert run_requests(recovered, range(1_800, 2_000)) == run_requests(ranker, range(1_800, 2_000))


def test_network_learns_from_external_rankings_and_early_clicks():
    ranker, rng = create_ranker(Settings(position_bias=[1.0] * 5)), np.random.default_rng(0)
    for n in range(1_500):
        shown = rng.choice(ITEMS, 5, replace=False).tolist()
        preferred = [item for item in shown if int(item) % 2 == n % 2 and rng.random() < 0.5]
        ranker.record_many([Click(str(n), item, ts=T + n) for item in preferred])
        ranker.observe(Impression(request_id=str(n), ts=T + n, items=shown, features=[n % 2]))

    assert [compute_precision_at_5(ranker, [user_type], user_type) for user_type in (0, 1)] == [
        1,
        1,
    ]


def test_click_after_maturation_updates_label(snapshot):
    ranker = Ranker.restore(snapshot)
    late_ranking = ranker.rank(Request("late", ts=T + 1_500, features=[1.0]))
    run_requests(ranker, range(1_501, 1_510))
    labels = ranker._tables["labels"]
    before = labels["is_clicked"].sum()

    ranker.record(Click("late", late_ranking.items[0]))

    assert labels["is_clicked"].sum() == before + 1


def test_placement_is_probability_of_randomised_last_position():
    ranker = create_ranker(Settings(position_bias=[1.0, 0.63, 0.5, 0.43, 0.39]))
    run_requests(ranker, range(1_000))

    probabilities = np.array(
        [entry.placement[-1] for _, entry, _ in run_requests(ranker, range(1_000, 4_000))]
    )

    assert probabilities.min() < 0.05
    assert np.mean(1 / probabilities) == pytest.approx(len(ITEMS) - 4, rel=0.08)


def test_model_weight_drops_with_uninformative_features_and_recovers(snapshot):
    ranker, rng = Ranker.restore(snapshot), np.random.default_rng(1)

    run_requests(ranker, range(1_500, 9_000), lambda user_type, n: [rng.integers(2).item()])
    personal = [
        entry.personal / entry.relevance for entry in ranker.explain(Request("x", features=[1]))
    ]
    run_requests(ranker, range(9_000, 17_000), lambda user_type, n: [1 - user_type])

    assert np.abs(personal).mean() < 0.05
    assert (
        min(compute_precision_at_5(ranker, [1 - user_type], user_type) for user_type in (0, 1))
        >= 0.8
    )


def test_feed_without_features_has_no_network():
    ranker = create_ranker()

    run_requests(ranker, range(100), lambda user_type, n: [] if n % 2 else None)

    assert get_personalisation(ranker) is None
    assert len(ranker._tables["labels"]) == len(ranker._tables["inputs"]) == 1


def test_memory_is_bounded_for_many_feeds_and_items():
    ranker, features = Ranker(), [1.0] * limits.FEATURES
    names = [str(n) for n in range(limits.SHOWN)]
    feeds = limits.NETWORK_INPUTS // len(features) + 5

    for round_index in range(9):
        ranker.rank_many(
            [
                Request(
                    str(round_index),
                    str(feed),
                    T + round_index,
                    None,
                    len(names),
                    names,
                    features=features,
                )
                for feed in range(feeds)
            ]
        )

    parts = {name.partition("/")[2]: part.nbytes for name, part in ranker.snapshot().items()}
    buffer = parts["labels"] + parts["feature_blocks"] + parts["examples"]
    assert 0.5 * limits.ALL_EXAMPLE_BYTES < buffer < 1.01 * limits.ALL_EXAMPLE_BYTES
    assert len(ranker._tables.get_used_rows("outputs")) == limits.NETWORK_OUTPUTS + 1
    assert len(ranker._tables.get_used_rows("inputs")) <= limits.NETWORK_INPUTS + 1
    assert ranker.report()["skipped"]["features_ignored"] > 0
