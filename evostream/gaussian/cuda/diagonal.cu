// Diagonal covariances, with any d. A team shares out the features, and the variances need no packing.

// Every member gets the total, added in the same order.
DEVICE double sum_over_team(double value) {
#if TEAM > 1
  __shared__ double parts[TEAMS][TEAM];
  sync_team();
  parts[team()][member()] = value;
  for (int half = TEAM / 2; half > 0; half /= 2) {
    sync_team();
    if (member() < half) parts[team()][member()] += parts[team()][member() + half];
  }
  sync_team();
  value = parts[team()][0];
#endif
  return value;
}

// `merged` keeps only the diagonal of gap gap', which makes the measure its Hadamard form.
DEVICE Factored factor_pair(Gaussians all, Index p, Index q, double share_p, double share_q, double kappa) {
  Product within = {1, 0}, merged = {1, 0};
  double distance = 0;
  for (Index k = member(); k < all.d; k += TEAM) {
    const double variance = share_p * all.packed[p * all.d + k] + share_q * all.packed[q * all.d + k];
    const double gap = all.means[p * all.d + k] - all.means[q * all.d + k];
    distance += gap * reciprocal(variance) * gap;
    multiply(within, variance);
    multiply(merged, variance + kappa * gap * gap);
  }
  Factored result = {
      sum_over_team(logarithm(within, 1)), sum_over_team(distance), sum_over_team(logarithm(merged, 1))};
  return result;
}

// Return ln det of one Gaussian's covariance, or NaN if the covariance or mean is unfit.
DEVICE double prepare_one(Gaussians all, Index gaussian, const double* variances, double*, bool) {
  Product determinant = {1, 0};
  bool fit = true;
  for (Index k = member(); k < all.d; k += TEAM) {
    const double variance = variances[gaussian * all.d + k];
    fit &= variance >= SMALLEST_NORMAL && is_finite(variance) && is_finite(all.means[gaussian * all.d + k]);
    multiply(determinant, variance);
  }
  return sum_over_team(fit ? logarithm(determinant, 1) : NOT_A_NUMBER);
}
