// Full covariances. A pair's matrix lives in its team's registers and is never written to memory.
//   SIZE           d rounded up, the rest being the identity; the gap between the means is row SIZE
//   ROWS, COLUMNS  the team's shape. Entry (i, j) belongs to member (i % ROWS, j % COLUMNS), which keeps all
//                  members busy as the matrix shrinks. COLUMNS divides both ROWS and SIZE.

#define HEIGHT (SIZE / ROWS + 1)
#define WIDTH (SIZE / COLUMNS)
// Whether any member's entry [a][b] is on or below the diagonal. The others are never touched.
#define NEEDED(a, b) ((b) * COLUMNS < ((a) + 1) * ROWS)

// Neighbouring threads read neighbouring words: those of one Gaussian, or, working alone, of neighbours.
DEVICE Index packed_at(Index gaussian, int a, int b, Index c) {
  int entry = a * WIDTH + b;
  return TEAM == 1 ? entry * c + gaussian : (gaussian * (HEIGHT * WIDTH) + entry) * TEAM + member();
}

// A = L D L', one column at a time. The column's owners publish it, and everyone subtracts its outer
// product. Entries above the diagonal or left of the column fill with values that nothing uses.
// Given the covariance that A came from, this also tests that it is positive definite.
DEVICE Factored eliminate(double (&A)[HEIGHT][WIDTH], double kappa, const double* covariance, Index d) {
#if TEAM > 1
  // Two buffers in turn need one barrier a column. The odd length spreads teams over memory banks.
  __shared__ double buffers[TEAMS][2 * HEIGHT * ROWS + 1];
  double* buffer = buffers[team()];
#else
  double buffer[2 * HEIGHT];
#endif
  const int my_row = member() % ROWS, my_column = member() / ROWS;
  Product determinant = {1, 0};
  double distance = 0;
  bool definite = true;
  sync_team();
  UNROLL for (int left = 0; left < WIDTH; left++) {
    const int top = left * COLUMNS / ROWS;
    // Registers need constant indices, which this loop does not affect. Rolled, it keeps the code small.
#if COLUMNS <= 4
    UNROLL
#else
    ROLLED
#endif
    for (int owner = 0; owner < COLUMNS; owner++) {
      const int k = left * COLUMNS + owner;
      double* column = buffer + k % 2 * HEIGHT * ROWS;
      if (my_column == owner) {
        UNROLL for (int a = 0; a < HEIGHT; a++) if (a >= top) column[a * ROWS + my_row] = A[a][left];
      }
      sync_team();
      const double pivot = column[k], inverse = reciprocal(pivot);
      if (covariance && k < d)
        definite &= pivot >= SMALLEST_NORMAL && pivot > PIVOT_NOISE * d * covariance[k * (d + 1)];
      multiply(determinant, pivot);
      distance += column[SIZE] * inverse * column[SIZE];
      double scaled[HEIGHT];
      UNROLL for (int a = 0; a < HEIGHT; a++) if (a >= top) scaled[a] = column[a * ROWS + my_row] * inverse;
      UNROLL for (int b = 0; b < WIDTH; b++) if (b >= left) {
        const double across = column[b * COLUMNS + my_column];
        UNROLL for (int a = 0; a < HEIGHT; a++) if (a >= top && NEEDED(a, b)) A[a][b] -= scaled[a] * across;
      }
    }
  }
  Factored result = {logarithm(determinant, 1), distance, logarithm(determinant, 1 + kappa * distance)};
  if (!definite) result.within = NOT_A_NUMBER;
  return result;
}

DEVICE Factored factor_pair(Gaussians all, Index p, Index q, double share_p, double share_q, double kappa) {
  double A[HEIGHT][WIDTH];
  UNROLL for (int a = 0; a < HEIGHT; a++) {
    const bool is_gap = a == HEIGHT - 1 && member() % ROWS == SIZE % ROWS;
    const double from_p = is_gap ? 1 : share_p, from_q = is_gap ? -1 : share_q;
    UNROLL for (int b = 0; b < WIDTH; b++) if (NEEDED(a, b))
      A[a][b] = from_p * all.packed[packed_at(p, a, b, all.c)] + from_q * all.packed[packed_at(q, a, b, all.c)];
  }
  Factored result = eliminate(A, kappa, 0, 0);
  // The shares need not sum to 1, so each dimension of padding has put their sum into the determinant.
  if (all.d < SIZE) {
    const double padding = (SIZE - all.d) * log(share_p + share_q);
    result.within -= padding;
    result.merged -= padding;
  }
  return result;
}

// Whether this member's part of the lower triangle is mirrored above, and the means of its rows are finite.
// The loops stay rolled: a square root for each register would make the code slow to compile.
DEVICE bool my_entries_are_sound(const double* covariance, const double* mean, Index d) {
  bool sound = true;
  ROLLED for (int i = member() % ROWS; i < d; i += ROWS) {
    const double slack = ASYMMETRY_ALLOWED * sqrt(covariance[i * (d + 1)]);
    ROLLED for (int j = member() / ROWS; j <= i; j += COLUMNS) {
      const double asymmetry = fabs(covariance[i * d + j] - covariance[j * d + i]);
      sound &= asymmetry <= slack * sqrt(covariance[j * (d + 1)]) && is_finite(mean[i]);
    }
  }
  return sound;
}

// Pack one Gaussian and return ln det of its covariance, or NaN if the covariance or mean is unfit.
DEVICE double prepare_one(Gaussians all, Index gaussian, const double* covariances, double* packed, bool write) {
  const Index d = all.d;
  const double *covariance = covariances + gaussian * d * d, *mean = all.means + gaussian * d;
  // One member's NaN reaches a pivot, and so the whole team.
  const bool sound = my_entries_are_sound(covariance, mean, d);
  double A[HEIGHT][WIDTH];
  UNROLL for (int a = 0; a < HEIGHT; a++) UNROLL for (int b = 0; b < WIDTH; b++) if (NEEDED(a, b)) {
    const int i = a * ROWS + member() % ROWS, j = b * COLUMNS + member() / ROWS;
    double value = i == j;
    if (i < d && j < d) value = sound ? covariance[i * d + j] : NOT_A_NUMBER;
    A[a][b] = value;
    if (write) packed[packed_at(gaussian, a, b, all.c)] = i == SIZE && j < d ? mean[j] : value;
  }
  return eliminate(A, 0, covariance, d).within;
}
