import json

import numpy as np
import pytest

from fairco.errors import FaircoError
from fairco_cli.main import app
from fairco_simulator.environments.news import create_news
from fairco_simulator.experiments import EXPERIMENTS, run_experiment
from fairco_simulator.experiments.articles import read_articles
from fairco_simulator.experiments.news_figures import EXPOSURE_METHODS, IMPACT_METHODS
from fairco_simulator.experiments.paper_trial import EXPOSURE, IMPACT, NDCG, PaperTrial
from fairco_simulator.experiments.types import ExperimentOptions, stack_by_key

# The authors' own simulation on uniform polarities, 100 trials of 3,000 users: the mean and
# standard error of NDCG, impact unfairness and exposure unfairness.
REFERENCE = {
    "naive": [(0.6845, 0.0013), (0.0693, 0.0046), (0.1865, 0.0105)],
    "ips": [(0.6911, 0.0008), (0.0632, 0.0042), (0.1261, 0.0089)],
    "fairco-paper": [(0.6934, 0.0005), (0.0101, 0.0007), (0.0477, 0.0036)],
    "fairco-paper (exposure)": [(0.6894, 0.0006), (0.0286, 0.0020), (0.0280, 0.0021)],
}
REFERENCE_ERROR = {
    "naive": (0.2233, 0.0011),
    "ips": (0.0150, 0.0002),
    "fairco-paper": (0.0150, 0.0002),
}


def assert_agrees(samples, mean, error):
    sample_error = samples.std(ddof=1) / np.sqrt(len(samples))
    assert samples.mean() == pytest.approx(mean, abs=3 * np.hypot(error, sample_error))


@pytest.fixture(scope="module")
def final_metrics():
    """Figure 1's last point for the methods in `REFERENCE`, indexed by trial and metric."""
    articles, all_methods = read_articles(None), IMPACT_METHODS | EXPOSURE_METHODS
    methods = {name: all_methods[name] for name in REFERENCE}
    trials = (
        PaperTrial(create_news(seed, articles.draw_polarities(seed)), methods, seed)
        for seed in range(100)
    )
    results = stack_by_key(trial.run_until([3_000]) for trial in trials)
    return {name: values[:, -1, [NDCG, IMPACT, EXPOSURE]] for name, values in results.items()}


@pytest.mark.parametrize("metric", range(3), ids=["ndcg", "impact", "exposure"])
@pytest.mark.parametrize("method", REFERENCE)
def test_paper_policies_match_reference_simulation(final_metrics, method, metric):
    assert_agrees(final_metrics[method][:, metric], *REFERENCE[method][metric])


def test_estimator_error_matches_reference_simulation():
    (panel,) = run_experiment("figure-2", ExperimentOptions(trials=15)).panels

    for method, reference in REFERENCE_ERROR.items():
        assert_agrees(panel.samples[method][:, -1], *reference)


def test_head_start_biases_naive_but_not_fairco():
    unfairness = run_experiment("head-start", ExperimentOptions(trials=5)).panels[1]

    assert (
        unfairness.compute_summary("naive").mean[-1]
        > 2 * unfairness.compute_summary("naive").mean[0]
    )
    assert unfairness.compute_summary("fairco-paper").mean.max() < 0.025


@pytest.mark.parametrize("name", ["group-sizes", "user-mix"])
def test_fairco_stays_fair_with_unequal_groups(name):
    unfairness = run_experiment(name, ExperimentOptions(trials=3, users=1_000)).panels[1]

    for policy in ("fairco-paper", "fairco"):
        assert unfairness.samples[policy].mean() < unfairness.samples["ips"].mean() / 2


def test_unfairness_decreases_with_lambda():
    unfairness = run_experiment("lambda", ExperimentOptions(trials=2, users=600)).panels[1]

    for policy in ("fairco-paper", "linprog"):
        assert (
            unfairness.compute_summary(policy).mean[-1] < unfairness.compute_summary(policy).mean[0]
        )


def test_command_prints_intervals_and_writes_page(tmp_path, capsys):
    page = tmp_path / "page.html"
    options = f"experiment figure-1 --trials 3 --users 6000 --json --html {page}"

    app(options.split(), result_action="return_value")

    ndcg = json.loads(capsys.readouterr().out)["panels"][0]
    assert ndcg["xs"][-1] == 6_000
    assert ndcg["methods"]["ips"]["mean"][-1] == pytest.approx(0.69, abs=0.03)
    assert all(0 < margin < 0.1 for margin in ndcg["methods"]["ips"]["margin"])
    assert page.read_text().count("Plotly.newPlot(") == 3
    assert [entry.figure for entry in EXPERIMENTS.values() if entry.figure] == [*range(1, 11)]


@pytest.mark.parametrize(
    "text", ["polarity\n-0.5\n0.25\n", "Articles\n\nSource;Bias\na;-20\n;\nb;10,0\n"]
)
def test_read_articles_accepts_both_scales(tmp_path, text):
    (tmp_path / "articles.csv").write_text(text)

    polarities = read_articles(tmp_path / "articles.csv").draw_polarities(0, left_count=3)

    assert sorted(polarities) == [-0.5] * 3 + [0.25] * 27


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("polarity\n-0.5\n5\n", "holds 5"),
        ("bias\n1\n7\n", "below 0"),
        ("id,polarity\na,-1\nb,left\n", "line 3"),
        ("id,score\na,1\n", "no column 'polarity'"),
    ],
)
def test_read_articles_names_invalid_input(tmp_path, text, cause):
    (tmp_path / "articles.csv").write_text(text)

    with pytest.raises(FaircoError, match=cause):
        read_articles(tmp_path / "articles.csv")
