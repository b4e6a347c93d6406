#include "ring/ring.h"

#include <benchmark/benchmark.h>

#include <cstring>

namespace ringloader {
namespace {

constexpr std::size_t kBatchBytes = std::size_t{64} * 3 * 224 * 224 * sizeof(float);

void lease_round_trip(benchmark::State& state) {
  Ring ring;
  for ([[maybe_unused]] auto _ : state) {
    const Lease lease = ring.acquire(kBatchBytes);
    benchmark::DoNotOptimize(lease.publish() && lease.take());
  }
}
BENCHMARK(lease_round_trip);

void fill(Ring& ring) {
  const Lease lease = ring.acquire(kBatchBytes);
  std::memset(lease.bytes().data(), 1, kBatchBytes);
}

void fill_reused_slot(benchmark::State& state) {
  Ring ring;
  for ([[maybe_unused]] auto _ : state) fill(ring);
}
BENCHMARK(fill_reused_slot)->Unit(benchmark::kMillisecond);

/// What every batch would cost if slots were not kept.
void fill_new_slot(benchmark::State& state) {
  for ([[maybe_unused]] auto _ : state) {
    Ring ring;
    fill(ring);
  }
}
BENCHMARK(fill_new_slot)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace ringloader
