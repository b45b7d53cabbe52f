"""The numbers at which a torch loop is warned of."""

MAX_QUEUE = 256  # batches: more than any accumulation needs, so adversary_step has been forgotten
IDLE_CALLS = 100  # with gradients but in eval mode, before the first step

# The loss's gradient is listened to on each of the first steps, and then now and then.
LISTEN_FIRST, LISTEN_EVERY = 10, 50
SIGNS = 3  # times that a fault must show before it is named
UNBALANCED = 0.05  # Σ (row sum)² / Σ gradient²: about 1 for independent labels, and under 0.001 for bfloat16 classes
OFF_ONE = 0.05  # a row of probabilities may miss 1 by this much, in half precision
SWAMPED = 10.0  # the penalty's gradient over the loss's. Where they balance it is about 1
