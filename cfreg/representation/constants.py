"""The numbers that steer the paper's adversary."""

RATE = 3e-3  # Adam's rate at USUAL_STEPS. With fewer steps it is raised, or the encoder would outrun the adversary.
USUAL_STEPS = 5  # The adversary's steps for each batch, by default.
DECAY = 1e-5  # Its weight decay, which brings an adversary that finds nothing back to ½, where its gradient is small.
# A fresh z tells the groups apart in directions where it hardly varies. An adversary that goes by those gives the
# encoder little but noise, which swamps the task. So at first it is trained as if z carried noise.
INPUT_NOISE = 16.0  # The noise's first variance over z's. At this level, only the main directions of z show.
# The steps in which it falls by a factor of e. It equals z's at step 550, when a task is mostly learnt.
NOISE_STEPS = 200
NOISE_END = 10 * NOISE_STEPS  # The step from which it is too small to be worth computing.
SMOOTHING = 0.02  # The label smoothing, which keeps the logits within about ±4.
HIDDEN = 32, 128  # The fewest and the most hidden units. Between those, there is one for four features of z.
WIDE_LAYER = 64  # The width beyond which z is scaled down, since Adam moves a unit faster the more inputs it has.
Z_ROWS = 4_096  # The rows over which z's moments are averaged.
Z_EVERY = 5  # The steps between two updates of those moments.
# The error at a logit of 2, and the squared error's slope there. Rows with a smaller error keep that slope, since the
# flat sigmoid would give no gradient to just the rows whose S is most exposed.
SATURATED_ERROR, SATURATED_SLOPE = 0.1192, 0.025
RAREST = 1e-3  # The least E|S − π| of a group. Otherwise the first rows of a new group would each outweigh a batch.
# The interval and the rate of the running accuracy, which then covers about 20 steps.
TALLY_EVERY, TALLY_RATE = 3, 0.15

# The weight, where none was given.
REFERENCE_GRADIENT = (  # The |gradient · z| that a weight of 1 suits. A cross-entropy's 0.28 then gives the paper's 20.
    0.014  # |gradient · z| that a weight of 1 suits. A cross-entropy's is about 0.28, which gives the paper's 20
)
READ_EVERY = 10  # The steps between two looks at the adversary's accuracy.
TOLERATED = 0.03, 0.08  # The accuracy beyond chance under which the boost falls, and that over which it rises.
BOOST_RATE, SEARCH = 1.002, 1.01  # The boost's factor for a step: where the loss's scale is known, and where it is not.
BOOSTS = 0.5, 4.0  # The boost's range.
