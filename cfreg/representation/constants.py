"""The numbers that steer the paper's adversary."""

RATE = 3e-3  # Adam's, at USUAL_STEPS a batch. Fewer steps take longer strides, as an adversary that lags is outrun
USUAL_STEPS = 5
DECAY = 1e-5  # pulls an adversary with nothing to find back to ½, where its gradient is quiet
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

# The weight, where none was given.
PULL = 0.014  # |gradient · z| that a weight of 1 suits. A cross-entropy's is about 0.28, which gives the paper's 20
READ_EVERY = 10  # steps between looks at the adversary's accuracy
TOLERATED = 0.03, 0.08  # of accuracy beyond chance. The boost falls under the first, and rises over the second
PRESS, SEARCH = 1.002, 1.01  # a step, where the loss's scale can be seen and where it cannot
BOOSTS = 0.5, 4.0
