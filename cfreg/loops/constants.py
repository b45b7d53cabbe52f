"""The numbers by which a torch loop is checked."""

MAX_QUEUE = 256  # The most batches in the queue. No accumulation needs more, so adversary_step has been forgotten.
MOST_COLUMNS = 8  # The most columns of an s that has z's shape. With more, it is a batch of lists.

MEASURE_EVERY = 29  # The steps between two measurements of the loss's gradient.
WARM_UP = 1e-4  # The share of the weight that applies until the first measurement, which needs a trace of a penalty.
CONFIRMATIONS = 3  # The number of times that a fault must show before it is named.
# The value of Σ (row sum)² / Σ gradient² that shows independent labels. It is about 1 for those, and under 0.001 for
# classes.
UNBALANCED = 0.3
OFF_ONE = 0.05  # The most by which a row of probabilities may miss 1, which allows for half precision.
