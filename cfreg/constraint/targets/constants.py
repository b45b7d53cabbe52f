"""The numbers that steer the targets."""

# Decisions.
USUAL_VARIANCE = 0.125  # p (1 − p) at a rate of 15%. A rarer outcome has its integral gain raised
MOST_GAIN = 10.0  # at a rate of 1%. Beyond it, an outcome that an untrained model never gives would wind up the prices
TEMPERATURE = 0.5  # of the held-out logits' deviation: the sigmoid's, once they steer
HOTTEST_PRICE = 2.0  # at which it has that temperature: a at ½, for two even groups
HILL_WIDTH = 0.75  # logits to either side of the cut-off. A wider hill would also move rows that never wander across
COUNT_EVERY, COUNTS_KEPT = 23, 0.77  # steps between counts of each decision, and their decay: a memory of four
RARE = 0.1  # a rarer decision keeps its volume, and a commoner one at least this much
RARE_EVERY = 3  # steps between counts of such a one
VOLUME_GAIN = 2.0  # times the controller's integral gain. A price of 1 changes a rare volume by a factor of about e
VOLUME_WAIT = 2  # horizons of counts before that, as an untrained model's rates mean nothing
MOST_PUSH = 1.85  # with the other prices. At 2, rows that have no chance at all would all sit on the cut-off

# The score target.
CUTOFFS = 12  # between two of them lie a twelfth of the rows
NARROWEST = 0.05  # deviations: the least width of a sigmoid, where ties put two cut-offs together
SCORE_FORCE = 0.6  # a logit's deviation is 2 or 3, so the median cut-off then pushes about as a decision does
SCORE_DAMPING = 2.0  # the loss hardly resists a shift of one group's whole score, so the prices would swing
SCORE_PULL = 0.38  # deviations of z: the mean |gradient| that this suits, as all the cut-offs push together

# The mean target.
MEAN_PULL = 1.6  # deviations of z: a squared error's mean |gradient|, where z explains half of the variance
# Every row feels the price of a mean, so a stratum follows its own sooner, and the prices need more damping.
MEAN_GAINS: dict = {"damping": 3.75, "own_integral": 0.3, "own_proportional": 4.0, "own_steps": 50, "own_prior": 5.0}
MOMENT_ROWS = 2_048  # a short memory, because the outputs' scale changes by orders of magnitude early in training
WILDEST = 100.0  # deviations at which an output is cut off, should it jump before its moments have followed
