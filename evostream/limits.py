"""The sizes past which evostream refuses at once, rather than run out of memory or time."""

# Each cell keeps several numbers for each feature. At this many, the default cells take about 500 MB.
MAX_FEATURES = 20_000
# A full covariance takes d² numbers a cell and d³ steps a comparison.
MAX_FULL_FEATURES = 256
# Finding each cell's neighbours takes a table of all pairs, 128 MB at this size.
MAX_CELLS = 4096
# Fewer cannot tell a few clusters from their stray samples.
MIN_CELLS = 16
# The numbers in all cells' scatters together, which take 1 GB. A pass needs a few copies.
MAX_SCATTER_ENTRIES = 2**27
# Squares of values, summed over any stream, must stay within the range of a double.
MAX_MAGNITUDE = 1e100
# Weights are squared, and multiplied by squares of values.
LIGHTEST_WEIGHT, HEAVIEST_WEIGHT = 1e-30, 1e30
# A model lists only its latest events, so that its size is bounded.
REMEMBERED_EVENTS = 1000
# A monitor keeps the correlation of each pair of features.
MAX_MONITORED_FEATURES = 1000
REMEMBERED_INCIDENTS = 100
# Each cell counts this many values of each categorical column, the commonest. The rest count together.
MAX_CATEGORIES = 127
# At this many such columns, those counts take 130 MB in the default cells.
MAX_CATEGORICAL = 500
# A detector keeps this many verdicts apart, or as many as hold that many numbers. Then it merges the nearest.
MAX_VERDICTS, MAX_VERDICT_NUMBERS = 1024, 2**22
