"""The tuned numbers of the method. A change to one is judged on the panel in `benchmarks/`."""

# The PI controller. Errors are log odds ratios and prices are logits, so the gains are pure numbers.
INTEGRAL = 0.03  # The integral gain of a step. It is a few times slower than a momentum of 0.9 lets a model follow.
PROPORTIONAL = 0.7  # The proportional gain, which damps the swing between the prices and the model.
OWN_PROPORTIONAL = 6.0  # The same for a cell's own error. A network follows that price slowly, so it needs more.
OWN_STEPS = 150  # The steps over which a cell's own error is averaged for that gain.
EARLY = 4.0  # How many times as high the integral gain starts, so that it acts within a short run.
EARLY_STEPS = 150  # The step at which it is half way down.
PRIOR = 0.08  # The information in a batch at which a cell's own error counts half, so that few rows move little.
VARIANCE_FLOOR = 0.02  # Added to p (1 − p), so that a cell with no approvals still has a finite log odds ratio.
ANTI_WINDUP = 0.2  # The share of a price beyond its bound that is taken back in each step.
STRIDE = 4  # The batches that are learnt from at a time. At 8, the delay makes a model that follows sharply swing.

# The bound on the prices.
BOUND = 1.5  # At 1, a model that sees S can move two even groups' thresholds from ½ to 0 and 1. Others need more.
RARE_BOUND = 1.0  # The same while a rare decision's volume is held, which needs room for a price of its own.
LARGEST = 5.0  # The most logits for one group in one cell, however small its share. More would swamp the loss.
GIVEN_LABEL = 1.5  # The highest price where F holds the label.
WIDE_GAP = 0.1  # The gap beyond chance at which the default weight then rises. Ordinary tasks leave under half of it.
MOST_BOOST = 16.0  # The most that it rises by. A confident network's gradient is about this much smaller than usual.

# A budget.
START = 0.3  # The first bound, which is about what a budget of a few points needs.
LOWEST, HIGHEST = 3e-3, 4.0  # The bound's range. The lowest is as good as no penalty, and soon climbed back from.
BUDGET_INTEGRAL = 0.01  # The gain of the bound's logarithm. It is well under INTEGRAL, so that the prices keep up.
ROOM = 0.2  # The share of a budget that is left unspent, since the model wanders and new rows differ.
MOST_ROOM = 0.6  # The largest share that is left unspent for the sampling error of held-out rows.

# Rounds of boosting, which see every row and have no momentum.
ROUND_INTEGRAL = 0.07  # The integral gain of a round.
ROUND_PROPORTIONAL = 1.5  # The proportional gain, also for a cell's own error, which a tree follows at once.
ROUND_PRIOR = 30.0  # The same as PRIOR. It is that of some 600 rows, since every round brings the same luck.

# The running figures.
WINDOW_ROWS = 20_000  # The rows that they are averaged over: enough for a point of precision in a dozen strata.
WINDOW_SHARE = 0.125  # The largest share of the rows so far in that window, so that the start of a run is forgotten.

# Held-out rows.
HELD_PRIOR = 400.0  # The held-out rows of a group in a cell at which its own difference from training counts half.

# The cells of a continuous F.
PAIRS = 8  # The grids over two columns.
COMMON_VALUES = 512  # The whole numbers that may have a cell of their own.
