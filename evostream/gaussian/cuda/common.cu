// Shared by the kernels for full and for diagonal covariances. cuda_source.py joins the files and defines:
//   TEAM    threads that work on one pair: a power of two, and either at most a warp or the whole block
//   BLOCK   threads in a block
//   TILE    a block of the matrix kernel takes TILE x TILE pairs
// Every thread of a block takes the same path to every barrier: spare teams repeat the last pair.

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define TEAMS (BLOCK / TEAM)
#define LN2 0.6931471805599453
#define SMALLEST_NORMAL 2.2250738585072014e-308
#define NOT_A_NUMBER __hiloint2double(0x7ff80000, 0)

typedef long long Index;

// `packed` holds the covariances in the layout that `factor_pair` reads.
struct Gaussians {
  const double *counts, *means, *packed;
  Index c, d;
};

// With V = share_p cov_p + share_q cov_q and gap = mean_p - mean_q:
struct Factored {
  double within;    // ln det V
  double distance;  // gap' inv(V) gap
  double merged;    // ln det(V + kappa gap gap')
};

DEVICE int team() { return threadIdx.x / TEAM; }
DEVICE int member() { return threadIdx.x % TEAM; }
DEVICE Index at_most(Index value, Index limit) { return value < limit ? value : limit; }
DEVICE bool is_finite(double x) { return x - x == 0; }

DEVICE void sync_team() {
#if TEAM > 32 || (TEAM > 1 && defined(__HIPCC__))
  __syncthreads();
#elif TEAM > 1
  __syncwarp();
#endif
}

// For a positive, normal x. A true division spends as long again on the other cases.
DEVICE double reciprocal(double x) {
#ifdef __CUDA_ARCH__
  double guess;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(guess) : "d"(x));
#else
  double guess = 1 / x;
#endif
  double error = fma(-x, guess, 1.0);
  return fma(guess, fma(error, error, error), guess);
}

// A product of positive numbers, held as mantissa 2^exponent because it soon leaves the range of a double.
struct Product {
  double mantissa;
  int exponent;
};

DEVICE void multiply(Product& product, double factor) {
  double value = product.mantissa * factor;
  int high = __double2hiint(value);
  product.exponent += (high >> 20) - 1023;
  product.mantissa = __hiloint2double((high & 0xfffff) | 0x3ff00000, __double2loint(value));
}

DEVICE double logarithm(Product product, double times) {
  return log(product.mantissa * times) + product.exponent * LN2;
}
