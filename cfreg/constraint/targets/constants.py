"""The numbers that steer the targets."""

# Decisions under held-out rows.
TEMPERATURE = 0.5  # The sigmoid's temperature, in deviations of the held-out logits.
FULL_TEMPERATURE_PRICE = 1.0  # The price at which it has all of that temperature.

# The volume of a rare decision.
RARE = 0.1  # A rarer decision keeps its volume, and a commoner one at least this much.
COUNT_EVERY = 23  # The steps between two counts of a decision that is not rare.
COUNTS_KEPT = 0.77  # The share of earlier counts that stays, which is a memory of four.
VOLUME_GAIN, ROUND_VOLUME_GAIN = (0.06, 12), (0.18, 2)  # The gain, and the counts to wait for a model that has learnt.
MOST_TOTAL_PRICE = 1.85  # The most of all prices together. At 2, rows that have no chance would all sit on the cut-off.

# The score target.
CUTOFFS = 12
NARROWEST = 0.05  # The least width of a sigmoid in deviations of z, for where ties put two cut-offs together.
SCORE_HEIGHT = 0.6  # A logit's deviation is 2 or 3, so the median cut-off then pushes about as a decision does.
SCORE_GRADIENT = 0.38  # The mean |gradient| of the loss that this suits, in deviations of z.
QUANTILE_ROWS = 200  # The rows beyond the outermost quantile over which it is averaged. Its share is then good to 5%.

# The mean target.
MEAN_GRADIENT = 1.6  # A squared error's mean |gradient| in deviations of z, where z explains half of the variance.
MOMENT_ROWS = 2_048  # The rows over which z's moments are averaged. They are few, since its scale soon changes.
MOST_DEVIATIONS = (
    100.0  # The deviations at which an output is cut off, should it jump before its moments have followed.
)
