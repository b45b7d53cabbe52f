"""The numbers by which a torch loop is checked."""

MAX_QUEUE = 256  # batches: more than any accumulation needs, so adversary_step has been forgotten
MOST_COLUMNS = 8  # of an s that has z's shape. More are a batch of lists, since nobody crosses so many attributes

LISTEN_EVERY = 29  # steps between two measurements of the loss's gradient
CAUTION = 1e-4  # of the weight, while the first measurement is on its way. A trace of a penalty is needed to take it
SIGNS = 3  # times that a fault must show before it is named
UNBALANCED = 0.3  # Σ (row sum)² / Σ gradient²: about 1 for independent labels, and under 0.001 for bfloat16 classes
OFF_ONE = 0.05  # a row of probabilities may miss 1 by this much, in half precision
