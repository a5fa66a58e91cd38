// Just enough of CUDA to run the kernels' source on the CPU. Each thread is a coroutine that runs until its
// next barrier, and each warp runs as far as it can before the next starts. That is the most lopsided
// schedule CUDA allows, so a missing barrier gives wrong numbers.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim;

inline int __double2hiint(double x) { long long bits; memcpy(&bits, &x, 8); return bits >> 32; }
inline int __double2loint(double x) { long long bits; memcpy(&bits, &x, 8); return bits; }
inline double __hiloint2double(unsigned high, unsigned low) {
  unsigned long long bits = (unsigned long long)high << 32 | low;
  double x;
  memcpy(&x, &bits, 8);
  return x;
}

enum Stop { AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 16 };
static ucontext_t scheduler, contexts[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static Stop last_stop;
static void (*body)();

static void stop(Stop where) { last_stop = where; swapcontext(&contexts[threadIdx.x], &scheduler); }
inline void __syncwarp() { stop(AT_WARP_BARRIER); }
inline void __syncthreads() { stop(AT_BLOCK_BARRIER); }
static void run_thread() { body(); stop(FINISHED); }

// These two return -1 if threads part ways at a barrier, which could hang a card.
static int advance_warp(unsigned first) {
  for (;;) {
    int agreed = -1;
    for (threadIdx.x = first; threadIdx.x < first + 32; threadIdx.x++) {
      swapcontext(&scheduler, &contexts[threadIdx.x]);
      if (agreed >= 0 && agreed != last_stop) return -1;
      agreed = last_stop;
    }
    if (agreed != AT_WARP_BARRIER) return agreed;
  }
}

static int run_block() {
  for (unsigned thread = 0; thread < blockDim.x; thread++) {
    getcontext(&contexts[thread]);
    contexts[thread].uc_stack.ss_sp = stacks[thread];
    contexts[thread].uc_stack.ss_size = STACK_BYTES;
    makecontext(&contexts[thread], run_thread, 0);
  }
  for (;;) {
    const int agreed = advance_warp(0);
    for (unsigned first = 32; first < blockDim.x; first += 32)
      if (advance_warp(first) != agreed) return -1;
    if (agreed != AT_BLOCK_BARRIER) return agreed;
  }
}

// Like cuLaunchKernel, this reads each argument from an address, as the type that the kernel declares.
static void** arguments;
template <class... Parameters, size_t... At>
void call(void (*kernel)(Parameters...), std::index_sequence<At...>) {
  kernel(*(Parameters*)arguments[At]...);
}

template <class... Parameters>
int launch(void (*kernel)(Parameters...), unsigned across, unsigned down, unsigned threads, void** given,
           unsigned count) {
  if (count != sizeof...(Parameters) || !across || !down || threads % 32 || threads > MOST_THREADS) return 1;
  static void (*chosen)(Parameters...);
  chosen = kernel;
  arguments = given;
  body = [] { call(chosen, std::index_sequence_for<Parameters...>()); };
  blockDim.x = threads;
  for (blockIdx.y = 0; blockIdx.y < down; blockIdx.y++)
    for (blockIdx.x = 0; blockIdx.x < across; blockIdx.x++)
      if (run_block() != FINISHED) return 2;
  return 0;
}

#define EXPORT(kernel) \
  extern "C" int launch_##kernel(unsigned x, unsigned y, unsigned threads, void** given, unsigned count) { \
    return launch(kernel, x, y, threads, given, count); \
  }
