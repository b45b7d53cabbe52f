"""The numbers that steer the audit and the probe, each with its reason."""

# What is reported
CONFIDENCE = 0.95  # The level of every interval. It is the one that reviewers expect.
POWER = 0.8  # The chance of passing that `rows_needed` plans for, as is usual when sizing a study.
MIN_COVERAGE = 0.8  # The least share of a group that must be compared. A figure for fewer leaves out too many people.
FEWEST_TO_DECIDE = 30  # The independent rows that a group needs. With fewer, even a rate of 0 may truly be 0.1.
HEAVY_TAIL = 1.5  # The tail index under which a mean is not trusted. The variance ends at 2, and the mean at 1.
# The upper end above which "no gap was found" says too little. For a regression it is in standard deviations.
INCONCLUSIVE = {"decision": 0.15, "mean": 0.3}
BINS = 10  # The bins along a continuous variable or a score. Reviewers are used to tenths.
OVERLAP_BINS = 20  # The bins of a histogram of propensities, fine enough to show a pile beside 0 or 1.

# Rows that are no evidence
FEWEST_OTHER_DECISIONS = 10  # The rows that must get the rarer decision for a model not to count as constant.
# The errors that a model must predict before too few count as memorisation. Chance then raises a false alarm less than
# once in 10,000 times.
FEWEST_EXPECTED_ERRORS = 15
# The share of rows that may break the pattern in a column of F that is missing for one decision.
MOST_EXCEPTIONS = 0.01
# The errors under which a model has memorised its rows, as shares of those it predicts and of the rows. An honest model
# that is underconfident exceeds one of them.
MEMORISED = 0.2, 0.03
SCORE_LIKE = 10  # The number of numbered classes from which a note says that they may be a score's deciles.

# Codes in a continuous F
BLOCK = 4  # The neighbouring values that are compared. A smooth function is nearly flat over so few.
ROUGHEST_BLOCK = 3.0  # The most that one block's excess variance counts for. Chance exceeds it in one block of 140.
CODES_RISK = 0.01  # The chance of mistaking a quantity for codes by its gap. That mistake only widens the intervals.
PLAINLY_ROUGH = 4.0  # The z-score at which the rates alone show codes. Real codes lie far beyond it.

# The upper end. Tests check both against exact expectations.
# The groups whose noise is taken off the gap. Among more, the folded normal would take off too much.
NOISIEST_GROUPS = 5
NOT_NORMAL = 0.01  # The error that is allowed for skewed counts, which inflate a gap up to 2% less than normal noise.
UNSEEN_CLUSTER = 2 * 2  # The allowance for a cluster that was not drawn: twice the largest seen, at two deviations.
MANY_STRATA = 12  # The number of strata from which `rows_needed` assumes that their gaps differ in size.

# Resampling
FOLDS = 5  # The folds for cross-fitting. Four fifths of the rows find a direction nearly as well as all of them.
MOST_REPEATS = 20  # The most repeats of that split. Its randomness is then small beside the sampling error.
PRIOR_ROWS = 10  # The prior that shrinks a cell when a direction is chosen. Otherwise the smallest cell would win.
FEWEST_DRAWS, MOST_DRAWS = 199, 999  # The draws from a test's null, for p-values down to 0.005 and to 0.001.
WORK = 2_000_000  # The array elements that are held at once. They take some tens of milliseconds.

# Adding up rows
EXACT_ROWS = 10_000  # The number of people up to which outputs and weights are not binned.
OUTPUT_BIN = 0.2  # A bin's width in the logarithm of an output's distance from the mean. It still shows a tail.
WEIGHT_BIN = 0.1  # A bin's width in the logarithm of a weight. It moves a standard error by under 0.1%.
# The people who are resampled one by one, over all strata. Larger strata are resampled as counts.
EXPANDED_ROWS = 200_000
# The same limit for one stratum, at least. Among more, independent draws are as good as a shuffle.
FEWEST_EXPANDED = 50
MAX_SAMPLE = 1_000_000  # The most rows that are drawn from a table, for an audit that sums cannot give.
LARGE_CLUSTER = 0.001  # The share of a table from which one cluster can move a gap in its third decimal.
COUNT_COST = 25  # The rows that take as long to shuffle as one cell's count takes to draw.

# Continuous F
# The least propensity at which a group counts as present, relative to its overall share. It bounds 1 / π.
OVERLAP = 0.05
# The models' errors leave a bias of their product, times their correlation. Each error's size is gauged by a refit on
# a quarter of the rows. The correlation cannot be seen: it is near 0 unless the models miss the same shape.
FEWER_ROWS, ERRORS_CORRELATION = 0.25, 0.25  # The share of the rows in that refit, and the correlation that is assumed.
MODEL_FOLDS = 3  # The folds for the models. Each costs a fit, and two thirds of the rows are nearly as good as all.
NEIGHBOURHOODS = 30  # The slices of F for the uncorrected gap. More would see finer changes, and widen every interval.
# The rows of a group or a label that a model needs. With fewer, early stopping has nothing to go by.
FEWEST_TO_LEARN = 10
# The most rows that a model is fitted on. More gain little, and the cap keeps the time linear.
MAX_TRAINING_ROWS = 100_000
MAX_SCORES = 100_000_000  # The limit on rows × groups × classes, at which one array takes 800 MB.
TREE_LEVELS = 250  # The most bins or categories in a column, since scikit-learn's trees take 255.
INDEX_WIDTH = 200  # The most columns of the additive model. More would cost more than the trees.
KNOTS = -1.0, 0.0, 1.0  # The normal scores at which the additive model bends. A sixth of the rows lies past each end.
# The trees' settings. They are small and stop early, since their errors enter the estimate only as a product.
TREES = {"learning_rate": 0.15, "l2_regularization": 1.0, "n_iter_no_change": 5}
# The leaves of a tree: for the mean, and for a group's departure from it, which has fewer rows.
LEAVES, DEPARTURE_LEAVES = 15, 6
# The settings of a network beside them. The audited model is often one too, which trees fit poorly.
NETWORK = {"hidden_layer_sizes": 64, "learning_rate_init": 0.02, "max_iter": 50, "n_iter_no_change": 5}
NETWORK_ROWS = 20_000  # The most rows that the network is fitted on. They are enough for its few hundred weights.
NETWORK_COLUMNS, NETWORK_BATCHES = 3, 20  # The fewest continuous columns that get a network, and its steps in an epoch.
LEAF_ROWS = (5, 40)  # The range of a leaf's least size. Within it, that size is a twentieth of the rows.

# S that is only probable
COLLINEAR = 1e-10  # The share of the largest eigenvalue of Σ b bᵀ under which an eigenvalue is rounding error.
PRIOR_EFFECTIVE_ROWS = (  # The same as PRIOR_ROWS, but larger, since every rare group now has a trace in every stratum.
    100  # like PRIOR_ROWS, but rare groups are now in every stratum; so many rows just resolve a gap of 0.05
)
FULL_LEVERAGE = 0.99  # The leverage beyond which a row's residual is too small to be scaled back up.
# With a continuous F, what the chances seem to tell beyond F may be only the error of the model of P(S | F).
LEAST_INFORMATION = 0.01  # The least information in them, as a share of what known groups would give.
MOST_MODEL_ERROR = 0.5  # The largest share of that information which a refit on fewer rows may change.

# The probe
PROBE_TREE_WIDTH = 64  # The most columns of z that the trees read. A wider z is reduced to its principal components.
# The least share of S's variance that F must leave. Otherwise a few rows would carry all the weight.
PROBE_OVERLAP = 0.02
PROBE_FEWEST_ROWS = 25  # The rows that a group needs. The accuracy of fewer guesses is noise.

# Display
MAX_TABLE_ROWS = 200  # The most rows of a table, which fill about five printed pages.
MAX_RATE_COLUMNS = 4  # The most groups that get a column each in the table of strata. More would not fit a page.
MAX_PLOTTED_STRATA, MAX_CURVES = 30, 12  # The most strata and curves that are plotted, which fill one page and four.
MAX_OVERLAP_GROUPS = 10  # The most groups in the plot of overlap, since matplotlib has ten distinct colours.
LABEL_WIDTH = 42  # The characters in a line of a plot's label. It leaves two thirds of the width to the plot.
