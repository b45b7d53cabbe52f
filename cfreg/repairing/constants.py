"""The numbers that steer a repair."""

FEWEST_ROWS = 100  # The rows that are needed to fit, and to certify. Fewer leave a rate uncertain by 10 points.

# The search.
STEP = 1 / 32  # The step between two strengths. It is worth under a point of gap.
COARSE = 0.25  # The step in which strengths are first searched.
SHOWN_EVERY = 2, 8  # The steps between strengths tried only for the record: usually, and where audits are slow.
STRONGEST = 2.0  # The highest strength. It is above 1, since a correction does less on rows that it has not seen.
TUNING = 0.25  # The share of the fitting rows that is kept out of training, to tune the strength.
PROVING_AIM = 0.5  # The share of the budget that a repair trains for, since a certificate needs room for an interval.
# The same for an estimator. New rows keep more of the gap, and scaling down costs less than scaling up.
TUNING_AIM = 0.6
AS_FAIR = 0.1  # The share of the budget by which a wide network must be fairer than a narrow one to be chosen.
LEFT_ALONE = 0.6  # The share of the budget under which the frozen model is the best effort, if nothing is certified.

# Reading x.
KNOTS = 33  # The quantiles of a numeric column, between which its scale is linear.
CURVE_KNOTS = 11  # The same for an additive correction. They are fewer, since people read its table.
FEW_VALUES = 32  # The most different whole numbers at which a column may be a coding, and each gets a feature too.
MAX_LEVELS = 512  # The most categories of a column that get a feature. The rarer ones count as unseen.
LEVEL_ROWS = 20  # The rows that a category needs for a feature of its own.
MAX_FEATURES = 4_096  # The limit on all features together.
MAX_VALUES = 100_000_000  # The most rows × features that are held at once, which take 400 MB.
MISMATCHED = 0.01  # The share of a group that may be miscoded in a column which is still S by another name.
MISBANDED = 0.1  # The same for a quantity's bands. A year of birth puts some people on the other side of each cut.

# A batch in service.
FEWEST_SERVED = 50  # The batch size from which a batch is compared with the population.
RAREST_TRAIT = 0.02  # The least share of the population that a trait needs for its absence to count.
LACKING = 0.05  # The share of the expected rows under which a batch lacks a trait. A failed join may match a few.
FALSE_REFUSAL = 1e-10  # The largest chance that a random batch is refused.

# The scale of the scores.
EDGE = 0.3  # The 20th score's distance from 0 over the 200th's. It is about 0.1 if scores stop at 0, and 0.6 in a tail.

# The correction.
SPREAD = 2.5  # The deviation that logits are scaled to. It is that of a model that is right six times in seven.
FARTHEST = 4.0  # The distance from the threshold, in deviations, at which the network's view of a logit is clipped.
HIDDEN = 64  # The network's hidden units.
# The steps, batch size and rate of its training. The prices settle in a few hundred steps.
STEPS, BATCH, RATE = 700, 768, 0.01
DECAY = 3.0  # AdamW's weight decay. It is high, since Adam moves a rare level's weights as fast as any others.
LAYER_DECAY = 0.3  # The same for a last layer. A weight stays under its inverse, and one axis may need a few logits.
COLLAPSED = 0.5  # The share of either decision's volume under which a correction is just treating everyone alike.
RARE = 0.1  # The share of the rows under which a decision keeps its volume. Otherwise nobody would get it.
ROWS_PER_FEATURE = 200  # The rows for each active feature from which a network on all of x hardly overfits.
PROBED_VALUES = 100_000_000  # The most rows × columns × features over which the correction's directions are counted.
# The least effect of a column, in deviations of the scores, whose sign a regression can be trusted for.
PLAIN_EFFECT = 0.3
MOST_NEGATIVE = 0.01  # The largest share of the rows whose prediction points may push below 0, if none was negative.
