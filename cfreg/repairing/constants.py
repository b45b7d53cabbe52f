"""The numbers that steer a repair."""

FEWEST_ROWS = 100  # to fit on, and to certify on. Fewer leave a rate uncertain by 10 points

# The search.
STEP = 1 / 32  # Every strength is a multiple of this. One step is worth under a point of gap.
COARSE = 0.25  # The step in which strengths are first searched.
SHOWN_EVERY = 2, 8  # The steps between strengths tried only for the record: usually, and where audits are slow.
STRONGEST = 2.0  # the most strength that is tried, since a correction does less on rows that it has not seen
LANDING = 0.25  # of the fitting rows, which the correction is not trained on. They show how strong it should be
PROVING_AIM = 0.5  # of the budget. A certificate needs room for the whole interval, so a repair aims at this
LANDING_AIM = 0.6  # of the budget. New rows keep more of the gap, and scaling down costs less than scaling up
AS_FAIR = 0.1  # of the budget. With few rows, a wide network must be fairer than a narrow one by more than this
LEFT_ALONE = 0.6  # of the budget. A frozen model that seems to use less is the best effort, where none is certified

# Reading x.
KNOTS = 33  # quantiles of a numeric column; between them its scale is linear
CURVE_KNOTS = 11  # of an additive correction, whose table is read by people
FEW_VALUES = 32  # whole numbers. A column with no more may be a coding, so each value gets a feature as well
MAX_LEVELS = 512  # the commonest of a column of categories. The others count as unseen
LEVEL_ROWS = 20  # that a category needs for a feature of its own
MAX_FEATURES = 4_096
MAX_VALUES = 100_000_000  # rows × features that are fitted on or held at once: 400 MB
MISMATCHED = 0.01  # The share of a group that may be miscoded in a column which is still S by another name.
MISBANDED = 0.1  # The same for a quantity's bands. A year of birth puts some people on the other side of each cut.

# A batch in service.
FEWEST_SERVED = 50  # rows, from which a batch is held against the population
RAREST_TRAIT = 0.02  # a batch may lack a rarer one and still be much like the population
LACKING = 0.05  # of the rows that should have a trait, since a failed join may still match a few
FALSE_REFUSAL = 1e-10  # the chance that a random batch lacks a trait so far

# The scale of the scores.
EDGE = 0.3  # the 20th score's distance from 0 over the 200th's: about 0.1 where scores stop at 0, and 0.6 in a tail

# The correction.
SPREAD = 2.5  # the deviation that the logits are scaled to, as of a model that is right six times in seven
FARTHEST = 4.0  # deviations from the threshold, beyond which the network does not see a logit grow
HIDDEN = 64
STEPS, BATCH, RATE = 700, 768, 0.01  # the prices settle in a few hundred steps. The rate falls to 0 over the last half
DECAY = 3.0  # AdamW's. Adam moves a rare level's weights as fast as any, so they must forget within some 30 steps
LAYER_DECAY = 0.3  # The same for a last layer. A weight stays under its inverse, and one axis may need a few logits.
STARVED = 0.5  # of either decision's volume. A correction that leaves less closes the gap by treating everyone alike
RARE = 0.1  # a decision for fewer rows than this keeps its volume, or it would be made fair by giving it to nobody
ROWS_PER_FEATURE = 200  # for each that a row has, at which a network on all of x has little to learn by heart
PROBED_VALUES = 100_000_000  # rows × columns × features, over which the correction's directions are counted
PLAIN_EFFECT = 0.3  # of the scores' deviation. A column with less may have the wrong sign in a regression
MOST_NEGATIVE = 0.01  # of the rows, whose prediction points may push below 0 where none was
