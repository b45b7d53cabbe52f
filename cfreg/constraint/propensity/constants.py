"""The numbers that steer the estimates of P(S | F)."""

# Each is a part of the group's overall π (1 − π).
# The variance under which a learnt π counts as 0 or 1, so that the group has nobody to be compared with.
OVERLAP = 0.02
CLIP = 0.1  # The least variance in a denominator, so that no row's price dwarfs the others'.

# P(S | F) does not move as the model trains, so once it has had this much, one batch in a few keeps it up.
EAGER_STEPS = 300  # The steps in which every batch is learnt from, at least.
EAGER_ROWS = 50_000  # The same in rows.
ROWS_PER_CELL = 1_000  # The same for each cell of a table of counts, which cannot borrow from its neighbours.
LAZY_EVERY = 11  # The steps between two updates after that. It is a prime, so that it does not keep time with an epoch.
TABLE_EVERY = 47  # The steps between two updates of the shares from the counts, once that many steps have passed.
SUMMARY_ROWS = 10_000  # The rows over which coverage is averaged. They give it to about a point.

FIRST_KNOTS = 10  # The steps in which the first batch's knots scale F, while the counts that judge them build up.

# The small network.
HIDDEN = 32  # Its hidden units.
RATE = 0.02  # Adam's rate for a batch of RATE_ROWS. It is scaled by √batch, to keep the noise the same.
RATE_ROWS = 512  # The batch size that RATE suits.
SLOWEST = 0.2  # The least share of that rate as the rows add up, so that the network can still follow a drift.
DECAY = 1e-4  # Its weight decay.
FIT_STEPS = 400  # The steps of `fit`.
FIT_ROWS = 4_096  # The most rows in one of those steps, which bounds its time and memory.
