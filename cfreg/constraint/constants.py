"""Every number that steers the controller. The sensitivity benchmark halves and doubles each."""

# The PI controller. Gaps and prices are both of order 1 at most, so the gains are pure numbers.
INTEGRAL = 0.02  # a moves over some 50 steps, a few times slower than a momentum of 0.9 lets the model follow
PROPORTIONAL = 0.4  # damps the swing between a and the model
DAMPING = 1.75  # times as high it stays, at least. Rows gather near a cut-off, and the model then answers more sharply
EARLY = 6.0  # times as high both gains start, so that they act within a run of 300 steps
EARLY_STEPS = 150  # after which it is half way down
OWN_INTEGRAL = 1.0  # of INTEGRAL, for a stratum's own gap. A network takes hundreds of steps to follow its price
OWN_PROPORTIONAL = 14.0  # which needs more damping
OWN_STEPS = 200  # and can wait for a mean over so many batches
PRIOR = 5.0  # in units of n π (1 − π): a gap that rests on 20 evenly split rows is halved
OWN_PRIOR = 60.0  # the same for a stratum's own gap. A small one would only be led by the luck of its rows
HORIZON = 16  # batches whose rows count towards either. For a stratum's own gap, full batches
FREE = 0.95  # of its bound, beyond which a stratum's a counts as saturated
WINDUP = 1.25  # times its bound, at most, a stratum's a may be before it is cut off. More would take long to unwind
STILLEST = 0.005  # is added to a stratum's variance, as one in which nobody is accepted yet can still be moved
FULL_BATCH = 512  # rows. A smaller batch is noisier, so it moves the recent gap and the budget less
ROUND_INTEGRAL = 0.09  # a round of boosting sees every row and has no momentum
ROUND_PROPORTIONAL = 2.0
ROUND_PRIOR = 200.0  # every round brings the same luck. A stratum's own gap counts half where its error is 3.5 points
CORRECTION_PROPORTIONAL = 0.5  # the budget's, for trees and repairs. They are scaled to it in the end, so may overshoot

# The hill on a decision's cut-off. Rows that are alike cross it together, so those that sit on it make the gap wander.
HILL = 0.07  # its height, over a row's price. At 0.12, the prices could no longer push rows over it
HILL_STEPS = 500  # over which it rises, once the run has SETTLED. Any sooner, it would lock the first overshoot in

# The budget's Lagrange multiplier, which bounds a.
START = 0.3  # about what a budget of a few points needs
FLOOR = 1e-3  # as good as no penalty, yet soon climbed back from
CAP = 4.0  # beyond it the penalty swamps the loss
BUDGET_INTEGRAL = 0.01  # half of INTEGRAL, so that a keeps up with its bound
BUDGET_PROPORTIONAL = 0.25  # a tight budget's gap falls as the bound's fourth power or so. More than 1/4 would swing
BUDGET_GAIN = 0.4  # the most that it moves while the running gap catches up. At 1 it would overshoot
BINDING = 0.02  # the share of rows at which a must have reached it, for it to rise
STEEPEST = 4.0  # a gap counts as at most this many times over or under the budget, as an untrained model's may be
FINEST = 0.02  # an excess is relative to the budget, or to this if the budget is smaller
ROOM = 0.2  # of a budget is left unspent, as the model wanders and new rows differ
RATIO_UNIT = 0.5  # a ratio moves about in step with the bound, so missing it by this counts as twice a gap's budget

# The boost of a penalty that was given no weight.
PRESS = 1.005  # a step. It takes 300 to reach CAP, so the model has had time to answer
SEARCH = 1.03  # where the loss's scale cannot be seen: a factor of 1,000 in some 200 steps
PRESS_EVERY = 30  # steps
SLACK = 0.3  # there, the boost falls only with a under this everywhere
OPPOSED = 0.2  # the lesser of a's two sides, beyond which neither the boost nor a budget's multiplier rises past 1

# A gap that is chance alone.
RESTING = 0.08  # a's mean over F, under which it may be: a price this low closes a gap of a few points
WIDEST_REST = 0.04  # where chance could hide more than this, a gap keeps its price
WAKING = 0.04  # of the outcome's variance, so a point at most, by which it must pass chance to get its price back
REST_STEPS = 200  # before which a has not had time to show it
NOISES = 3.0  # times what chance shows in the recent rows, or standard errors. The training rows' own luck comes on top

# The running gap.
WINDOW_ROWS = 20_000  # enough to measure a rate to a point in each of a dozen strata
WINDOW_PER_CELL = 100  # rows, when strata are many
WINDOW_STEPS = 20  # when batches are large
WINDOW_SHARE = 0.125  # of the rows so far, at most, so that the start of training is forgotten

# Smooth functions of a continuous F.
WAVES = 64  # random Fourier features; twice as many beyond two columns
LOCAL_WAVES = 16  # features that each stratum of a mixed F has to itself
SLOWEST_WAVE = 0.5  # radians per standard deviation
FASTEST_WAVE = 3.0
RIDGE = 1e-3  # of the features' whole variance: directions under it are learnt slowly
BASIS_ROWS = 8_192  # over which the features' covariance is averaged
MEMORY_ROWS = 6_400  # over which each running regression is averaged: some 100 rows a feature
LOCAL_PRIOR = 32  # rows of a stratum in a batch at which its own part learns at half speed
UNWIND = 0.2  # of a's overshoot is taken back each step, since a smooth function cannot be clipped
WILDEST = 10.0  # deviations from its mean at which an outcome is cut off, as one row must not throw a regression

# Held-out rows.
STEERED_GAIN = 1.5  # their gap shows late in a fine-tune. At 2, a network that has learnt its rows can start to swing
DRAWS = 4  # of pure noise, to judge a measured difference by. Their mean is then good to a factor of 2
MOST_ROOM = 0.6  # of a budget, at most, is left unspent for their sampling error
SWEEPS = 4  # of a regression on all of them. Each takes up most of what the last has left

# Running quantiles.
QUANTILE_ROWS = 200  # beyond the outermost quantile, over which they are averaged: its share is then good to 5%

# S as probabilities.
FAINTEST = 0.05  # the least share of S's variance that they count as explaining, which bounds the noise they bring
FEWEST_PROBABLE = 10  # expected rows of a group in a stratum. Its rate in fewer is all noise
STAND_IN_PRIOR = 100  # rows at which a stratum's own covariance counts as much as the average one
STAND_IN_GROWTH = 1.1  # in the rows seen, before the matrices are worked out anew

# What is worth doing only now and then, in steps.
FIRST = 10  # steps, at each of which the loss's gradient and the decisions are looked at
SETTLED = 500  # steps, after which they change slowly
SELDOM = 5  # times as seldom from then on
READ_EVERY = 10  # the running gap, for the budget
WHITEN_EVERY = 101  # the features' covariance. A prime, so that it keeps no step with an epoch
STAND_IN_EVERY = 11  # the covariance of probabilities of S, which does not move
STRIDE = 4  # a table of prices. The model follows over ten steps, so it does not notice
EAGER_STEPS = 12  # strides at the start, when it moves too fast for that
