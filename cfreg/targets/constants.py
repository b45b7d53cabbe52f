"""The numbers that steer the targets, and those at which they warn."""

Z_LIMIT = 1e15  # a larger z counts as non-finite, since its square soon would be

# Decisions.
USUAL_VARIANCE = 0.125  # p (1 − p) at a rate of 15%. A rarer outcome has its integral gain raised
MOST_GAIN = 10.0  # at a rate of 1%. Beyond it, an outcome that an untrained model never gives would wind up the prices
REACH = 0.5  # of the held-out logits' deviation: the sigmoid's width, once they steer
FULL_REACH = 2.0  # the price at which it is that wide: a at ½, for two even groups
STEERED_GAIN = 2.0  # fine-tuning lasts a few epochs, and the held-out gap shows only once the rows have been learnt
UNMIX_EVERY = 11  # steps between looks at the probabilities of S, whose covariance does not move

# The score target.
CUTOFFS = 12  # between two of them lie a twelfth of the rows
NARROWEST = 0.05  # deviations: the least width of a sigmoid, where ties put two cut-offs together
SCORE_FORCE = 0.6  # a logit's deviation is 2 or 3, so the median cut-off then pushes about as a decision does

# The mean target.
MOMENT_ROWS = 2_048  # a short memory, because the outputs' scale changes by orders of magnitude early in training
WILDEST = 100.0  # deviations at which an output is cut off, should it jump before its moments have followed

# The paper's adversary.
RATE = 3e-3  # Adam's, at USUAL_STEPS a batch. Fewer steps take longer strides, as an adversary that lags is outrun
USUAL_STEPS = 5
DECAY = 1e-4  # pulls an adversary with nothing to find back to ½, where its gradient is quiet
# A fresh z tells the groups apart in directions where it hardly varies. An adversary that goes by those gives the
# encoder little but noise, which swamps the task. So at first it is trained as if z were blurred.
BLUR = 16.0  # the blur's variance over z's, at which only the main directions of z show
BLUR_STEPS = 200  # for it to fall by a factor of e. It equals z's variance at step 550, when a task is mostly learnt
BLUR_END = 10 * BLUR_STEPS  # steps, by when it is too faint to be worth working out
SMOOTHING = 0.02  # of the labels, which keeps the logits within about ±4
HIDDEN = 32, 128  # the fewest and the most units; between them, one for four features of z
CROWDED = 64  # features, beyond which z is scaled down: Adam moves a hidden unit faster the more inputs it has
Z_ROWS = 4_096  # over which z's moments are averaged
Z_EVERY = 5  # steps
# Below this error, at a logit of 2, the sigmoid is nearly flat, so the rows whose S is most exposed would get no
# gradient at all. They keep about the slope that the squared error has there.
SATURATED_ERROR, SATURATED_SLOPE = 0.1192, 0.025
RAREST = 1e-3  # a group's least E|S − π|, or the first rows of one seen late would each outweigh whole batches
TALLY_EVERY, TALLY_RATE = 3, 0.15  # the reported accuracy is that of the last 20 steps or so

# Warnings.
WATCH_EVERY = 23  # steps between looks at the decisions
PATIENCE = 200  # steps. An untrained model is often constant, or within 0 to 1, for a while
BRIEF_PATIENCE = 50  # steps, for what an untrained model never shows
LONG_PATIENCE = 500  # steps. By then the budget's multiplier has had time to cross its whole range
CONSTANT = 0.0005  # the share of other decisions under which a model counts as constant
RARE = 0.05  # a decision taken for fewer rows than this is rare
STARVED = 1.5  # it has been starved if this many times as many rows would get it without the penalty
NEAR = 2.0  # logits from the cut-off, or chances of 12% to 88%
LEARNING = 1.1  # the logits' growth over 100 steps, above which a rare decision may simply not be learnt yet
UNSURE = 0.1  # of the rarer decision's rows. With fewer near the cut-off, the model knows its rows by heart
OPEN = 0.25  # deviations of z: a gap in means that the default weight closes beside a squared error
SMALL_GROUP = 0.05  # of the rows
HIDDEN_GAP = 0.03  # a gap under this is not worth a warning that it may be hidden
