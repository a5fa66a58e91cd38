// Eq. 12, as `pool` in moments.py. A thread takes one entry of one group's scatter and adds the members in
// order, so the result does not depend on scheduling as atomic sums would.
// Group g has the members from members[starts[g]] up to members[starts[g + 1]], at least one.

typedef long long Index;

extern "C" __global__ void pool(const double* weights, const double* means, const double* scatters,
                                const Index* members, const Index* starts, Index groups, Index d,
                                Index entries, double* total, double* centre, double* scatter) {
  const Index item = (Index)blockIdx.x * blockDim.x + threadIdx.x;
  if (item >= groups * entries) return;
  const Index group = item / entries, entry = item % entries;
  const Index j = entry % d, i = entries == d ? j : entry / d;
  const double* anchor = means + members[starts[group]] * d;
  double weight = 0, shift_i = 0, shift_j = 0, sum = 0;
  for (Index at = starts[group]; at < starts[group + 1]; at++) {
    const Index member = members[at];
    const double gap_i = (means[member * d + i] - anchor[i]) - shift_i;
    const double gap_j = (means[member * d + j] - anchor[j]) - shift_j;
    const double share = weights[member] / (weight + weights[member]);
    sum += scatters[member * entries + entry] + weight * share * (gap_i * gap_j);
    shift_i += share * gap_i;
    shift_j += share * gap_j;
    weight += weights[member];
  }
  scatter[item] = sum;
  if (i == j) centre[group * d + i] = anchor[i] + shift_i;
  if (entry == 0) total[group] = weight;
}
