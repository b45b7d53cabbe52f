"""The thresholds of the warnings in training."""

REVIEW_EVERY = 25  # The steps between two looks for concerns.
# The steps and rows that are needed before the overlap of the groups is judged.
REVIEW_STEPS, REVIEW_ROWS, REVIEW_ROWS_PER_STRATUM = 50, 2_000, 10
LEAST_COVERAGE = 0.5  # The least share of the rows that must have anyone to be compared with.
LEAST_UNEXPLAINED = 0.15  # The least share of S that F must leave unexplained.

TALLY_EVERY = 23  # The steps between two counts of the decisions.
# The steps that a concern must last. An untrained model is often constant, or within 0 to 1, for a while.
PATIENCE = 200
BRIEF_PATIENCE = 50  # The same for a concern that an untrained model never raises.
LONG_PATIENCE = 500  # The same for a budget, whose multiplier needs that long to cross its range.
CONSTANT = 0.0005  # The share of other decisions under which a model counts as constant.
RARE = 0.05  # The share of the rows under which a decision is rare.
COLLAPSED = 2.0  # The factor by which the penalty must shrink a rare decision's volume for a warning.
NEAR = 2.0  # The distance in logits that counts as near the cut-off. At a cut-off of ½, it spans 12% to 88%.
LEAST_NEAR = 0.1  # The rows near the cut-off, as a share of the rarer decision's, under which a model has memorised.
VANISHED_GRADIENT = 0.08  # The share of its peak under which the loss's gradient shows the same.
# The decisions' variance within strata over that between them, under which F predicts 98% of them.
LEAST_WITHIN_VARIANCE = (
    0.08  # its decisions' variance within a stratum over that between them: 98% of them are as F predicts
)
LEAST_BETWEEN_VARIANCE = 0.05  # The variance between strata under which the decisions are merely rare.
FALLEN_GRADIENT = (  # The share of its peak that the gradient must also be under. Noisy labels keep it higher.
    0.6  # and its gradient, of its peak. Where F merely decides everything, the labels' noise keeps that up
)
SMALL_GROUP = 0.05  # The share of the rows under which a group is small.
HIDDEN_GAP = 0.03  # The smallest gap of such a group that is worth a warning.

# At the end of a run.
FEWEST_ROWS = 32  # The rows that a run must have seen for a single group to be an error.
OPEN = 0.05  # The gap that no longer counts as closed, where there is no budget.
SURE = 2.5  # The standard errors by which a gap must exceed chance to be called open.
LEAK = 0.08  # The adversary's accuracy beyond chance that counts as a leak.
TALLIED_STEPS = 10  # The batches that its running accuracy is worth, for its standard error.
