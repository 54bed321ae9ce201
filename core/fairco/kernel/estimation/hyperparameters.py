"""Every tuned constant of the estimator and the controller, with its unit and its reason.

Scenario names are those of `fairco experiment scenarios` and `launch`. An SD is a prior standard
deviation, of a log effect unless another unit is given.
"""

import numpy as np

# The prior of the click model.

EXAMINATION_SLOPE_SD = 0.5
"""Per log position: 1/position, the steepest common curve, is about one SD from the default."""
EXAMINATION_BEND_SD = 0.3
"""The change of slope per root log position. Heavy-tailed, so that a page's fold can show."""
CASCADE_SD = 1.0
"""Users who stop at a satisfying click are near -1.3; web search logs reach +1.2."""
SECOND_CASCADE_SD = 0.5
"""The second click's effect, around the first one's."""
CASCADE_MIN_Z = 2.5
"""In standard errors. A smaller cascade is set to zero, so position-based users cost nothing."""
TRUST_SD = 0.5
"""As a fraction of the click rate of the first slot, which bounds trust."""
TRUST_SHAPE_SD = 0.4
"""As a fraction of trust at position 1. It spans declines from 1/position to 1/position²."""
TRUST_PRIOR_ODDS = 2.0
"""Of trust bias against none. Lower odds find trust late; higher ones add noise to `top-k`."""
MAX_TRUST_ODDS_FACTOR = 10.0
"""Multiplies those odds behind an engine with large errors on items: `misjudged`."""
SCORE_SLOPE, SCORE_SLOPE_SD = 0.7, 0.35
"""Per SD of score. A new feed follows its engine, and a few hundred clicks overrule this."""
CALIBRATED_PRIOR_ODDS = 3.0
"""That relevance is proportional to the score. Trust bias is then found with fewer clicks."""
MIN_CALIBRATED_SD, MAX_CALIBRATED_SD = 0.2, 2.0
"""Of log scores or logits. Scores with another spread are not probabilities."""
SCORE_BEND_SD = 0.05
"""The change of slope at a knot. Smoothness is what tells trust bias from a curved calibration."""
UNCALIBRATED_BEND_SD, UNCALIBRATED_TOP_BEND_SD = 0.15, 0.5
"""For scores that are neither probabilities nor logits. Relevance saturates at the highest."""
UNCALIBRATED_SD_FACTOR = 2.0
"""Then widens the priors of the slope and of trust, which pull trust down: `misjudged-points`."""
ITEM_MEAN_SCORE_SD = 0.8
"""Where scores differ by item only through errors, this coefficient cancels the whole slope."""
COVARIATE_SD = 0.4
"""Of each other coefficient of the context."""
MISCALIBRATION_SD = 0.2
"""Of the nuisance parameters. At 0, regression to the mean reads as trust bias: `rare-clicks`."""
ACTIVITY_STRENGTH, ACTIVITY_CLICKS = 25.0, 300.0
"""In clicks: the prior and the time constant of a factor common to all slots, as time of day is."""
UNSCORED_EFFECT = -0.4
"""A candidate that the engine did not score or show is probably worse than the others."""
RANK_SLOPE, RANK_SLOPE_SD = -0.15, 0.25
"""Per log rank. It spans a meaningless order and a well personalised one."""
SELECTION_PER_RANK_SLOPE = -1.1
"""The elasticity of unshown candidates' relevance to their group's show rate, per rank slope.

Both grow with personalisation. This is their ratio if an engine ranks log-normal relevance.
"""
RANK_SLOPE_RATIOS = np.array([0.75, 1.0, 1.8])
"""By piece. Sorted log-normal relevance falls faster in log rank towards the end: `no-scores`."""
RANK_BEND_SD = 0.15
HEAVY_TAIL_DEGREES = 2.0
"""The degrees of freedom of the Student's t priors."""
MAX_UNIDENTIFIED_VARIANCE = 0.25
"""As a fraction of its prior variance. Above it, a log has not identified a coefficient."""
CASCADE_ERROR_SD = 0.25
"""In merit, where every first item is clicked and ends the visit. Real users also leave unseen."""
UNSCORED_TRUST_ERROR_SD = 0.2
"""In merit, per unit of trust."""
UNCALIBRATED_TRUST_ERROR_SD = 0.8
"""The same, and per SD of the item effects: `misjudged-points`."""

# Fitting.

REFIT_GROWTH = 0.125
"""The growth of the ranking count between refits."""
MIN_REFIT_INTERVAL, MAX_REFIT_INTERVAL = 16, 256
"""In rankings. The maximum rises with the catalogue, since a refit visits every item."""
MAX_STEP = 0.7
"""The trust region of a Gauss-Newton step, in log effect."""
MIN_RELEVANT_FRACTION = 0.1
"""Of the first slot's clicks, and of all clicks. Trust explains at most the rest."""
TOP_CLICK_RANKINGS = 5_000
"""The time constant of the first slot's click rate."""
INFORMATION_SAMPLES = 4_000
"""The slots that update the information matrix while the evidence grows by a factor of e."""
MODEL_LOG_DECAY_PER_WINDOW = 0.1
"""How users examine a page changes more slowly than what they like."""

# The prior strengths of the effects, in clicks.

STRENGTHS = np.array([1.0, 2.5, 6.0, 15.0, 40.0, 110.0, 350.0, 1500.0])
"""The values that are compared, from effects with an SD of 100% to 2.6%."""
UNSCORED_STRENGTHS = np.array([6.0, 4.0, 15.0, 4.0])
SCORED_STRENGTHS = np.array([40.0, 40.0, 15.0, 40.0])
"""The prior medians, by level. An engine that sends scores is presumed good until clicks differ."""
GROUP_TAIL_DEGREES = 4.0
"""Group effects have Student's t tails: an engine may be right about all groups but one."""
FEED_STRENGTH = 0.5
"""Of the feed's mean around 10%, which the first few clicks overrule."""
STRENGTH_LOG_SD = 1.5
MAX_LOG_LIKELIHOOD_GAP = 20.0
"""No strength falls further behind the best, so that a replaced engine is noticed."""
RANKINGS_PER_NAT = 300
"""That limit starts at 1 nat, and grows by 1 in this many rankings.

The drift test needs older evidence. Until it has some, a change of taste makes every effect
mispredict, which would pass for there being no effects: `news-majority`.
"""

# Score scale.

SCALE_REQUESTS = 64
"""The requests from which the scale is estimated, and the time constant of the test for change."""
SCORE_FLOOR = 1e-3
"""As a fraction of the median positive score: added before the log, for scores of exactly 0."""
MAX_QUANTILE_ERROR, MAX_CALIBRATED_QUANTILE_ERROR = 0.3, 0.8
"""In SDs. Scores with a quantile further from the normal one get quantile normalisation.

The second is for scores that may be probabilities, which are best left as they are: `movielens`.
"""
MAX_INLIER_SCORE = 4.5
"""In SDs. A score beyond it, such as a pinned item's, says only that it is first or last."""
MAX_MEAN_SHIFT, MAX_LOG_SPREAD_SHIFT, MAX_NEGATIVE_FRACTION = 2.5, 1.0, 0.3
"""In SDs, in log SD, and of requests. Past any of these, the engine has been replaced."""
ITEM_MEAN_PRIOR_REQUESTS = 4
"""Shrinks an item's mean score while it rests on few requests."""
ITEM_MEAN_REQUESTS = 1_000
"""The time constant of an item's mean score and mean rank."""

# Drift.

EVIDENCE_LOG_DECAY_PER_WINDOW = 0.3
ITEM_DRIFT_RANKINGS, GROUP_DRIFT_RANKINGS = 1_000, 6_000
"""The time constants of the residuals. A group's change is smaller, and needs more clicks."""
RESIDUAL_DISPERSION = 0.6
"""The variance of an exponentially decayed click count over its mean."""
TOLERATED_ITEM_ERROR, TOLERATED_GROUP_ERROR = 0.1, 0.02
"""Relative. A smaller change is left to the decay."""
MIN_TESTED_CLICKS = 4
"""The expected clicks below which a residual is not tested."""
ITEM_DRIFT_SQUARED_Z, GROUP_DRIFT_SQUARED_Z = 20.0, 16.0
MAX_SQUARED_Z_PER_ITEM = 12.0
"""Caps each item's term in the feed's test, so that one item cannot trigger it."""
FEED_DRIFT_Z = 4.0
DECAY_AFTER_DRIFT = 0.05
MAX_CLICKS_AFTER_DRIFT = 1.0
"""The evidence that an item keeps: any more slows `taste-change`."""

# Exploration.

UCB_SCALE = 1.2
"""In posterior SDs: finds good items where merit needs no exploration, as with `shares`."""
UCB_HORIZON, UCB_PAYBACK_RANKINGS = 5_000, 2_000
"""The least number of rankings ahead, and the candidacies ahead at which the bonus is halved."""
MERIT_PRICE = 43.0
"""Clicks per unit of squared relative error in merit. It trades clicks for unfairness."""
MERIT_HORIZON = 35_000
"""The rankings for which what a new feed learns is expected to serve, if its items stay."""
LAUNCH_RANKINGS, LAUNCH_EXPONENT = 15_000, 2.0
"""With scores, the price of information rises to its full value over this many rankings."""
LIFETIME_EXPONENT = 1.6
"""Shortens that horizon as items are replaced sooner: `churn`."""
MIN_MERIT_FRACTION = 0.3
"""Of the mean. A group that nobody clicks is not explored for ever."""
BONUS_MARGIN = 0.3
"""In click rates. A bonus lifts an item at most this far above the last position, the cheapest."""
MAX_CUTOFF = 1.1
"""In click rates: bounds the last position's score, which bonuses themselves raise."""
SHOWN_SHRINKAGE_SLOTS = 2_000
"""The time constant of the mean shrinkage of the items shown."""
CANDIDATE_RATE_RANKINGS = 2_000
"""The time constant of the fraction of requests that have an item as a candidate."""
MIN_SWAP_PERCENT, INITIAL_SWAP_PERCENT, MAX_SWAP_PERCENT = 1, 6, 20
SWAP_PERCENT_PER_ERROR = 190.0
"""Per unit of `slope_error` and root exposure of a ranking: `steep-attention`."""
FULL_SWAP_VARIANCE = 0.25
"""Of item effects. Below it swaps are fewer, since scores then identify examination."""
SWAP_SKEW = 1.6
"""Above 1, high positions are drawn more often: a swap with them costs least."""
LAST_POSITION_RATE = 0.1
"""The fraction of rankings whose last item is random, which calibrates the low scores."""

MIN_RANDOMISED_POSITION = 3
"""In a shorter ranking, the last position is too valuable for that."""

# The controller.

CONTROLLER_RANKINGS = 200
"""The time constant of its moving averages."""
CLICK_RATE_RANKINGS = 50
"""The time constant of the click rate, which is the unit of boosts."""
MAX_BOOST = 2.0
"""In click rates, at `strength` 1. The clamp prevents windup."""
MIN_INVERSE_GAIN, INVERSE_GAIN_PER_ROOT_TARGET = 20.0, 60.0
"""The deficit that earns a boost of one click rate. A higher gain loses clicks to noise."""
COMMON_MODE_GAIN, COMMON_MODE_RATE = 3.0, 0.2
"""Scales all targets against the mean boost, so that an infeasible target goes to the others."""
BUDGET_RANKINGS = 300
"""The rankings at twice `max_loss` that take effort from 1 to 0."""
BUDGET_FRACTION = 0.78
"""Of `max_loss`. A ranker that follows its own estimates underestimates its loss."""
MIN_BUDGET_SCALE = 0.005
"""The least `max_loss` by which that error is divided."""
BINDING_EFFORT = 0.75
"""Below this effort, the report says that `max_loss` binds."""
