"""The numbers that steer the audit and the probe, each with its reason."""

# What is reported
CONFIDENCE = 0.95  # the level that reviewers expect
POWER = 0.8  # the chance of passing that `rows_needed` plans for, as is usual when sizing a study
MIN_COVERAGE = 0.8  # below this, a figure leaves out too many of the people it is about
FEWEST_TO_DECIDE = 30  # independent rows of a group; with fewer, even a rate of 0 leaves more than 0.1 open
HEAVY_TAIL = 1.5  # a tail index midway between 2, where the variance ends, and 1, where the mean does
# With no gap shown, an upper end above this excludes too little to reassure. For regression, in standard deviations.
INCONCLUSIVE = {"decision": 0.15, "mean": 0.3}
BINS = 10  # along a continuous variable, and of scores: tenths are what reviewers read
OVERLAP_BINS = 20  # fine enough to show a pile of propensities beside 0 or 1

# Rows that are no evidence
FEWEST_OTHER_DECISIONS = 10  # with fewer, the decisions are as good as constant
FEWEST_EXPECTED_ERRORS = 15  # chance then leaves a model with under a fifth of them less than once in 10,000 times
MOST_ASTRAY = 0.01  # of the rows, for a column of F that is missing by the outcome to count as the outcome
MEMORISED = 0.2, 0.03  # errors, as parts of those expected and of the rows. A timid, honest model is over one of them
SCORE_LIKE = 10  # numbered classes, from which they may as well be a score's deciles

# Codes in a continuous F
BLOCK = 4  # neighbouring values, over which a smooth function is as good as flat
ROUGHEST_BLOCK = 3.0  # the most that a block's excess spread counts for; chance gives more to one block in 140
CODES_RISK = 0.01  # of taking a quantity for codes by its gap, which only widens the intervals
PLAINLY_ROUGH = 4.0  # standard errors. Codes that differ at all in their mix or outcome lie far beyond

# The upper end. Tests check both against exact expectations.
NOISIEST_GROUPS = 5  # among more, a gap hides better than the folded normal allows, so the rest earn no credit
NOT_NORMAL = 0.01  # skewed counts fold up to 2% less than normal noise, and no number of strata averages that out
UNSEEN_CLUSTER = 2 * 2  # Intervals allow for one of twice the largest size seen, two deviations from the mean.
MANY_STRATA = 12  # from which `rows_needed` reckons with gaps of unlike sizes, as no few strata then decide

# Resampling
FOLDS = 5  # four fifths of the rows find a direction nearly as well as all of them
MOST_REPEATS = 20  # of the split into folds; by then its luck is small beside the sampling error
PRIOR_ROWS = 10  # shrinks a small cell when a direction is chosen, or its noise would always be the extreme
FEWEST_DRAWS, MOST_DRAWS = 199, 999  # of a test's null: p-values down to 0.005 and to 0.001
WORK = 2_000_000  # array elements that take some tens of milliseconds, and that are held at once

# Adding up rows
EXACT_ROWS = 10_000  # people, up to which only equal outputs and weights count as alike
OUTPUT_BIN = 0.2  # in the logarithm of an output's distance: some 20 bins for a bell curve, and enough to see a tail
WEIGHT_BIN = 0.1  # in the logarithm of a weight. It moves a standard error by under 0.1%
WRITTEN_OUT = 200_000  # people that are resampled one by one, shared among the strata. Larger strata go by counts
FEWEST_WRITTEN_OUT = 50  # in a stratum. Among so many, independent draws are as good as a shuffle
MAX_SAMPLE = 1_000_000  # rows that are drawn from a table, for what sums cannot give
LARGE_CLUSTER = 0.001  # The share of a table from which one cluster can move a gap in its third decimal.
COUNT_COST = 25  # Drawing one cell's count takes as long as shuffling so many rows.

# Continuous F
OVERLAP = 0.05  # a group is found at F if it is at least this part as common there as overall; bounds each 1 / π
# The models' errors leave a bias of their product, times their correlation. Each error's size is gauged by a refit on
# a quarter of the rows. The correlation cannot be seen: it is near 0 unless the models miss the same shape.
FEWER_ROWS, ERRORS_CORRELATION = 0.25, 0.25
MODEL_FOLDS = 3  # each costs a set of models, and two thirds of the rows teach them nearly as well as all
NEIGHBOURHOODS = 30  # more would resolve finer changes of sign, and widen every upper end
FEWEST_TO_LEARN = 10  # rows of a group or of a label; a fifth of fewer cannot tell a model when to stop
MAX_TRAINING_ROWS = 100_000  # models gain little beyond it, and the cap keeps time linear in the rows
MAX_SCORES = 100_000_000  # rows × groups × classes: 800 MB an array
TREE_LEVELS = 250  # scikit-learn's trees take at most 255 bins or categories in a column
INDEX_WIDTH = 200  # columns of the additive model; more would cost more than the trees
KNOTS = (
    -1.0,
    0.0,
    1.0,
)  # in normal scores, where the additive model may bend: a sixth of the rows lies beyond each end
# Small, quick trees that stop early: their errors enter the estimate only as a product of two.
TREES = {"learning_rate": 0.15, "l2_regularization": 1.0, "n_iter_no_change": 5}
LEAVES, DEPARTURE_LEAVES = 15, 6  # a group's departure from the mean has fewer rows to learn from
# The audited model is often a network itself, whose slanted boundaries trees resolve only in a few columns.
NETWORK = {"hidden_layer_sizes": 64, "learning_rate_init": 0.02, "max_iter": 50, "n_iter_no_change": 5}
NETWORK_ROWS = 20_000  # enough for its few hundred weights
NETWORK_COLUMNS, NETWORK_BATCHES = 3, 20  # the fewest continuous columns that get one, and its steps in an epoch
LEAF_ROWS = (5, 40)  # a twentieth of the rows, kept within these

# S that is only probable
COLLINEAR = 1e-10  # of the largest eigenvalue of Σ b bᵀ; a smaller one is rounding error
PRIOR_WORTH = 100  # like PRIOR_ROWS, but rare groups are now in every stratum; so many rows just resolve a gap of 0.05
FULL_LEVERAGE = 0.99  # beyond it, a row's residual is too small to be scaled back up
# With a continuous F, what the chances seem to tell beyond F may be only the error of the model of P(S | F).
LEAST_TOLD = 0.01  # of what known groups would tell; even the best model errs by a part of this
MOST_UNLEARNT = 0.5  # of what they seem to tell; a refit on fewer rows moves pure error by about its own size

# The probe
PROBE_TREE_WIDTH = 64  # a wider z reaches the trees through its principal components
PROBE_OVERLAP = 0.02  # of S's variance: where F leaves less, the few rows of the rare group would carry all the weight
PROBE_FEWEST_ROWS = 25  # of a group; the accuracy of fewer guesses is noise

# Display
MAX_TABLE_ROWS = 200  # about five printed pages
MAX_RATE_COLUMNS = 4  # groups that get a column each in the table of strata; more would not fit a printed page
MAX_PLOTTED_STRATA, MAX_CURVES = 30, 12  # one printed page, and four
MAX_OVERLAP_GROUPS = 10  # the colours that matplotlib tells apart
LABEL_WIDTH = 42  # characters in a line of a plot's label, which leaves two thirds of the width to the plot
