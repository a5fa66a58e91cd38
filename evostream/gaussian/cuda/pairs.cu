// The entry points, over `prepare_one` and `factor_pair` from full.cu or diagonal.cu.
// The formulas are those of cpu_kernels.py.

#define GAUSSIANS \
  const double* __restrict__ counts, const double* __restrict__ means, Index c, Index d
#define PREPARED GAUSSIANS, const double* __restrict__ packed, const double* __restrict__ log_dets
#define PAIRS const Index* __restrict__ first, const Index* __restrict__ second, Index pairs

DEVICE Index my_item() { return (Index)blockIdx.x * TEAMS + team(); }

// ln((e^a + e^b) / 2). The exponential carries a NaN through, which fmax would drop.
DEVICE double log_mean(double a, double b) { return fmax(a, b) + log(0.5 + 0.5 * exp(-fabs(a - b))); }

// A team for each Gaussian. `log_dets` gets NaN for one that cannot be measured.
KERNEL prepare(GAUSSIANS, const double* covariances, double* packed, double* log_dets) {
  const Gaussians all = {counts, means, packed, c, d};
  const Index gaussian = at_most(my_item(), c - 1);
  const double log_det = prepare_one(all, gaussian, covariances, packed, my_item() < c);
  if (my_item() < c && member() == 0)
    log_dets[gaussian] = counts[gaussian] > 1 && is_finite(counts[gaussian]) ? log_det : NOT_A_NUMBER;
}

// A team for each pair. `table` is (4, pairs). It gets the rows of a Comparison or, if `average` is set,
// the ln det and the distance under the plain average of the two covariances.
KERNEL compare(PREPARED, PAIRS, Index average, double* __restrict__ table) {
  const Gaussians all = {counts, means, packed, c, d};
  const Index pair = at_most(my_item(), pairs - 1), p = first[pair], q = second[pair];
  const double free_p = average ? 1 : counts[p] - 1, free_q = average ? 1 : counts[q] - 1;
  const double freedom = free_p + free_q, share_p = free_p / freedom, share_q = free_q / freedom;
  const double kappa = (free_p + 1) * (free_q + 1) / ((freedom + 2) * freedom);
  const Factored factored = factor_pair(all, p, q, share_p, share_q, kappa);
  if (my_item() >= pairs || member() != 0) return;
  if (average) {
    table[pair] = factored.within;
    table[pairs + pair] = factored.distance;
    return;
  }
  table[pair] = factored.merged + d * log(freedom / (freedom + 1)) - log_mean(log_dets[p], log_dets[q]);
  table[pairs + pair] = free_p * (factored.merged - log_dets[p]) + free_q * (factored.merged - log_dets[q]);
  table[2 * pairs + pair] = factored.distance * fmin(share_p, share_q);
  table[3 * pairs + pair] = factored.distance * fmax(share_p, share_q);
}

// A block for each tile, whose few Gaussians then stay in the cache. Tiles below the diagonal are mirrored.
KERNEL overlap_matrix(PREPARED, double* __restrict__ matrix) {
  if (blockIdx.y > blockIdx.x) return;
  const Gaussians all = {counts, means, packed, c, d};
  ROLLED for (int place = team(); place < TILE * TILE; place += TEAMS) {
    const Index row = (Index)blockIdx.y * TILE + place / TILE, column = (Index)blockIdx.x * TILE + place % TILE;
    const Index p = at_most(row, c - 1), q = at_most(column, c - 1);
    const double total = counts[p] + counts[q], inverse = reciprocal(total * (total - 1));
    const double share_p = (counts[p] - 1) * total * inverse, share_q = (counts[q] - 1) * total * inverse;
    const double merged = factor_pair(all, p, q, share_p, share_q, counts[p] * counts[q] * inverse).merged;
    if (member() == 0 && row <= column && column < c)
      matrix[p * c + q] = matrix[q * c + p] = merged - log_mean(log_dets[p], log_dets[q]);
  }
}
