"""The layout of the click model's parameter vector. Snapshots store it by index.

    P(click) = examination[position] × cascade[clicks above] × relevance + trust[position]
    relevance = context × feed mean × group effect × item effect × query effects

`examination`, `cascade` and `context` are log-linear in the parameters, and `trust` is linear.
"""

import numpy as np

from fairco import limits

EXAMINATION = 0
"""The slopes of log(examination / `DEFAULT_EXAMINATION`) against log position, between knots."""
CASCADE = 14
"""The change in log examination after the first click above, and after the second."""
TRUST = 16
"""The coefficients of the two `TRUST_BASIS` curves."""

# The context of a candidate with scores. Scores are standardised by `estimation.score_scale`.
CONTEXT = HAS_SCORES = 18
SCORE = 19
"""The slopes of log relevance against the score, between knots."""
SCORE_IN_REQUEST = 25
"""The score, standardised within its request: for scores that do not compare across queries."""
REQUEST_MEAN_SCORE = 26
ITEM_MEAN_SCORE = 27
"""The item's mean score over requests, which carries an engine's persistent error on that item."""
LOG_VALUE = 28
"""Near -1 if the score includes the value, and near 0 if it does not."""
UNSCORED = 29
"""A candidate whose score is missing or, without scores, one that another ranker did not show."""

# The context of a candidate with only an upstream rank.
RANK = 30
"""The slopes of log relevance against log rank, between knots."""
MEAN_RANK = 33
"""The mean log rank of the item, or of the query-item pair. It separates rank from position."""

MISCALIBRATION = 34
"""Two nuisance parameters, which stay 0: the coefficients of the log effects and of the log lift.

An estimate that is stale or wrongly shrunk goes with position, and would pass for its bias.
"""
PARAMETER_COUNT = 36

LOG_POSITION_KNOTS = np.log([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 13, 17, 24, 50, limits.SHOWN])
SCORE_KNOTS = np.array([-100.0, -0.6, 0.3, 1.2, 2.1, 3.0, 100.0])
"""In standard deviations. The inner knots are evenly spaced, over the scores that are shown."""
LOG_RANK_KNOTS = np.log([1, 4, 17, limits.CANDIDATES])
"""The inner ones are position knots too, so that a rank that equals the position adds nothing."""
EXAMINATION_COUNT = len(LOG_POSITION_KNOTS) - 1
SCORE_COUNT = len(SCORE_KNOTS) - 1
RANK_COUNT = len(LOG_RANK_KNOTS) - 1

_POSITIONS = np.arange(1.0, limits.SHOWN + 1)
DEFAULT_EXAMINATION = 1 / np.log2(1 + _POSITIONS)
"""The curve of Morik et al. (2020), by 0-based position."""
EXAMINATION_BASIS = np.clip(
    np.log(_POSITIONS)[:, None] - LOG_POSITION_KNOTS[:-1], 0, np.diff(LOG_POSITION_KNOTS)
).astype(np.float32)
_TRUST_DECLINE = 1 / _POSITIONS - _POSITIONS**-2
TRUST_BASIS = np.stack([_POSITIONS**-2 + 0.25 * _TRUST_DECLINE, _TRUST_DECLINE], axis=1)
"""Trust at position 1 with a typical decline, and a change of that towards 1/position."""
