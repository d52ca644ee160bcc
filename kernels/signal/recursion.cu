// Second-order sections in float64, parallel along time as well as across channels.
//
// The filter is linear, so a run's last state is its state from rest, plus `transition` times its
// first state. The runs are filtered from rest, their states are chained, and they are run again.
// States are (run, variable, channel), with two variables for each section.
#include "runs.cuh"

// Without `starts` the runs begin at rest, and without `out` only their `ends` are kept.
template <typename In, typename Out>
__global__ void __launch_bounds__(THREADS, 1)
    filter_runs(View<const In, 2> x, View<const float64, 2> sections, int64 length,
                View<const float64, 3> starts, View<const float64, 1> before,
                View<const float64, 1> after, View<Out, 2> out, View<float64, 3> ends) {
  const Run run = take_run(x.shape[0], x.shape[1], length);
  if (run.start >= run.stop) return;
  const int32 n_sections = sections.shape[0];
  float64 z[2 * MAX_SECTIONS];
#pragma unroll
  for (int32 k = 0; k < 2 * MAX_SECTIONS; ++k) {
    z[k] = k < 2 * n_sections && starts.shape[0] ? starts(run.index, k, run.channel) : 0.0;
  }
  const float64 added_before = before(run.channel), added_after = after(run.channel);
  for (int64 time = run.start; time < run.stop; ++time) {
    float64 value = float64(x(run.channel, time)) + added_before;
#pragma unroll
    for (int32 s = 0; s < MAX_SECTIONS; ++s) {
      if (s < n_sections) {
        const float64 result = sections(s, 0) * value + z[2 * s];
        z[2 * s] = sections(s, 1) * value + z[2 * s + 1] - sections(s, 4) * result;
        z[2 * s + 1] = sections(s, 2) * value - sections(s, 5) * result;
        value = result;
      }
    }
    if (out.shape[1]) out(run.channel, time) = Out(value + added_after);
  }
#pragma unroll
  for (int32 k = 0; k < 2 * MAX_SECTIONS; ++k) {
    if (k < 2 * n_sections) ends(run.index, k, run.channel) = z[k];
  }
}

// One block for each channel, and one thread for each variable. `ends` are the states from rest.
__global__ void __launch_bounds__(2 * MAX_SECTIONS)
    chain_states(View<const float64, 2> first, View<const float64, 3> ends,
                 View<const float64, 2> transition, View<float64, 3> starts) {
  __shared__ float64 state[2 * MAX_SECTIONS];
  const int32 channel = blockIdx.x, variable = threadIdx.x;
  float64 value = first(variable, channel);
  for (int64 run = 0; run < starts.shape[0]; ++run) {
    starts(run, variable, channel) = state[variable] = value;
    __syncthreads();
    value = ends(run, variable, channel);
    for (int32 k = 0; k < first.shape[0]; ++k) value += transition(variable, k) * state[k];
    __syncthreads();
  }
}
