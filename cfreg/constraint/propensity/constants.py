"""The numbers that steer the estimates of P(S | F)."""

# Each is a part of the group's overall π (1 − π).
OVERLAP = 0.02  # under it, a learnt π counts as 0 or 1, and the group has nobody to be compared with at that F
CLIP = 0.1  # π (1 − π) counts as at least this, so that no row's price dwarfs the others'

# P(S | F) does not move as the model trains, so once it has had this much, one batch in a few keeps it up.
EAGER_STEPS = 300
EAGER_ROWS = 50_000
ROWS_PER_CELL = 1_000  # for counts, which cannot borrow from neighbours
LAZY_EVERY = 11  # a prime, so that it keeps no step with an epoch
TABLE_EVERY = 47  # steps. Counts settle so fast that after this many, their shares are worked out only this often
SUMMARY_ROWS = 10_000  # over which coverage is averaged: enough for a point of precision

FIRST_KNOTS = 10  # steps for which the first batch's knots scale F, while the counts that judge them build up

# The small network.
HIDDEN = 32
RATE = 0.02  # at RATE_ROWS a batch. Adam's noise goes with rate / √batch
RATE_ROWS = 512
SLOWEST = 0.2  # the rate falls as the rows add up, but not under this part of itself, so that it can follow a drift
DECAY = 1e-4
FIT_STEPS = 400
FIT_ROWS = 4_096  # in one step of `fit`, which bounds its time and memory
