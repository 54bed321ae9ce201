"""The incremental Gamma-Poisson effects and the context, against direct computation."""

import math

import numpy as np
import pytest

from fairco.kernel.estimation import context, effects
from fairco.kernel.primitives.rows import create_rows
from fairco.kernel.state.constants import RANK_CODE_COUNT
from fairco.kernel.state.effect import EffectRow
from fairco.kernel.state.feed_rows import FeedRow
from fairco.kernel.state.parameters import PARAMETER_COUNT, TRUST
from fairco.kernel.state.scratch_rows import CovariateRow

PRIOR, STRENGTH = 0.1, 4.0
IS_TRUST = np.isin(np.arange(PARAMETER_COUNT), [TRUST, TRUST + 1])


def create_row(row_type):
    return create_rows(row_type, 1).view(np.recarray)[0]


def build_effect(features, clicks, parameters):
    """Sum slots, whose exposure is log-linear and whose trust is linear in the parameters."""
    exposure = np.exp(features[:, ~IS_TRUST] @ parameters[~IS_TRUST])
    effect = create_row(EffectRow)
    effect.clicks = clicks - (features[:, IS_TRUST] @ parameters[IS_TRUST]).sum()
    effect.exposure = exposure.sum()
    effect.gradient[:] = np.where(IS_TRUST, features.sum(axis=0), exposure @ features)
    effects.update_offsets(effect, parameters)
    return effect


def test_posterior_mean_moves_from_prior_to_click_rate():
    assert effects.compute_posterior_mean(PRIOR, STRENGTH, 0, 0) == PRIOR
    assert effects.compute_posterior_mean(PRIOR, STRENGTH, 12, 40) == pytest.approx(0.2)
    assert effects.compute_posterior_mean(PRIOR, STRENGTH, 3e6, 1e7) == pytest.approx(0.3, rel=1e-4)
    assert effects.compute_posterior_mean(PRIOR, STRENGTH, -100, 40) > 0


def test_restated_effect_matches_one_collected_under_the_new_parameters():
    rng = np.random.default_rng(0)
    features, old_parameters = (
        rng.random((200, PARAMETER_COUNT)),
        rng.normal(0, 0.1, PARAMETER_COUNT),
    )
    new_parameters = old_parameters + rng.normal(0.02, 0.01, PARAMETER_COUNT)
    effect, expected = (
        build_effect(features, 50, values) for values in (old_parameters, new_parameters)
    )
    assert expected.exposure > 1.3 * effect.exposure

    for _ in range(2):  # the second call must change nothing
        effects.restate_effect(effect, new_parameters)

        assert effect.exposure == pytest.approx(expected.exposure, rel=2e-3)
        assert effect.clicks == pytest.approx(expected.clicks, rel=1e-5)
        np.testing.assert_allclose(effect.gradient, expected.gradient, rtol=0.02)


def test_evidence_loses_weight_when_trust_explains_its_clicks():
    features, parameters = np.tile(1.0 * IS_TRUST, (200, 1)), np.zeros(PARAMETER_COUNT)
    restated, reweighted = (build_effect(features, 20, parameters) for _ in range(2))
    parameters[TRUST] = 0.1

    effects.restate_effect(restated, parameters)
    effects.restate_weighted_effect(reweighted, PRIOR, STRENGTH, parameters)

    assert (restated.clicks, restated.exposure) == pytest.approx((0, 200), abs=1e-5)
    assert reweighted.exposure == pytest.approx(200 / 7)  # 10/3 relevant clicks, and 20 from trust


def test_reweighting_does_not_amplify_a_residual_without_limit():
    parameters = np.zeros(PARAMETER_COUNT)
    parameters[TRUST] = 0.1
    effect = build_effect(1.0 * IS_TRUST[None], 0.1, parameters)
    effects.scale_exposure(effect, 1e-9)

    effects.restate_weighted_effect(effect, PRIOR, STRENGTH, np.zeros(PARAMETER_COUNT))

    assert effect.clicks == pytest.approx(1)


def test_changes_passed_to_the_parent_sum_to_the_shrunk_child():
    rng, child, parent = np.random.default_rng(0), create_row(EffectRow), create_row(EffectRow)
    for clicks in rng.integers(2, size=30):
        evidence = build_effect(rng.random((3, PARAMETER_COUNT)), clicks, np.zeros(PARAMETER_COUNT))
        effects.add_evidence(child, PRIOR, STRENGTH, evidence)
        effects.add_scaled_effect(parent, evidence, 1.0, 1.0)

    shrinkage = STRENGTH / (STRENGTH + PRIOR * 90)
    assert child.exposure == 90
    assert (parent.clicks, parent.exposure) == pytest.approx(
        (shrinkage * child.clicks, shrinkage * 90)
    )
    np.testing.assert_allclose(parent.gradient, shrinkage * child.gradient, rtol=1e-4)


@pytest.mark.parametrize("has_scores", [True, False])
def test_context_is_exp_of_parameters_dot_features(has_scores):
    rng, feed, covariates = np.random.default_rng(0), create_row(FeedRow), create_row(CovariateRow)
    feed.parameters[:] = rng.normal(0, 0.3, PARAMETER_COUNT)
    context.tabulate_context(feed)
    features = np.empty(PARAMETER_COUNT)
    for _ in range(100):
        covariates.score_in_request, covariates.mean_level, covariates.log_value = rng.normal(
            size=3
        )
        covariates.code, covariates.is_unscored = (
            rng.integers(1, RANK_CODE_COUNT),
            rng.random() < 0.2,
        )
        score_mean, score_sd = rng.normal(), has_scores * rng.uniform(0.1, 2)

        context.write_context_features(covariates, score_mean, score_sd, features)

        expected = math.exp(feed.parameters @ features)
        actual = context.compute_context(feed, covariates, score_mean, score_sd)
        assert actual == pytest.approx(expected, rel=1e-5)


def test_score_code_round_trips_within_half_a_step():
    for score in np.linspace(-4.9, 7.7, 200):
        assert context.decode_score(context.encode_score(score)) == pytest.approx(score, abs=0.0251)
    assert context.encode_score(-1e9) != context.NO_CODE
