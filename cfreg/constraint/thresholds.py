"""The numbers at which the diagnostics speak."""

REVIEW_EVERY = 25  # steps
REVIEW_STEPS, REVIEW_ROWS, REVIEW_ROWS_PER_STRATUM = 50, 2_000, 10  # before the overlap of the groups can be judged
LEAST_COVERAGE = 0.5
LEAST_UNEXPLAINED = 0.15  # of S, by F

WATCH_EVERY = 23  # steps between looks at the decisions
PATIENCE = 200  # steps. An untrained model is often constant, or within 0 to 1, for a while
BRIEF_PATIENCE = 50  # steps, for what an untrained model never shows
LONG_PATIENCE = 500  # steps. By then the budget's multiplier has had time to cross its whole range
CONSTANT = 0.0005  # the share of other decisions under which a model counts as constant
RARE = 0.05  # a decision taken for fewer rows than this is rare
STARVED = 2.0  # it has been starved if this many times as many rows would get it without the penalty
NEAR = 2.0  # logits from the cut-off, or chances of 12% to 88%
UNSURE = 0.1  # of the rarer decision's rows. With fewer near the cut-off, the model knows its rows by heart
VANISHED = 0.08  # of its peak, the gradient of such a model
UNVARIED = 0.08  # its decisions' variance within a stratum over that between them: 98% of them are as F predicts
VARIED = 0.05  # that between them, under which the decisions are merely rare
FALLEN = 0.6  # and its gradient, of its peak. Where F merely decides everything, the labels' noise keeps that up
SMALL_GROUP = 0.05  # of the rows
HIDDEN_GAP = 0.03  # a gap under this is not worth a warning that it may be hidden

# At the end of a run.
FEWEST_ROWS = 32
OPEN = 0.05  # a gap that does not count as closed
SURE = 2.5  # standard errors
LEAK = 0.08  # of the adversary's accuracy beyond chance
TALLIED_STEPS = 10  # batches that its accuracy is worth
