#include <deque>
#include <future>
#include <optional>
#include <thread>
#include <vector>

#include "cuda_stand_in.h"
#include "ring_helpers.h"

namespace ringloader {
namespace {

class Pinning : public ::testing::Test {
 protected:
  void SetUp() override {
    stand_in_reset();
    ring().start_pinning(RINGLOADER_CUDA_STAND_IN, 0);
  }

  void TearDown() override {
    EXPECT_STREQ(stand_in_faults(), "");
    stand_in_reset();
    ring_.reset();
    Ring::settle();
    EXPECT_STREQ(stand_in_faults(), "");
  }

  Ring& ring() { return *ring_; }
  void destroy_ring() { ring_.reset(); }

  /// As a loader's `next()`.
  Lease next(int value, std::size_t bytes = kBytes) {
    Ring::settle();
    Lease lease = held(ring(), value, bytes);
    ring().pin(lease.bytes().data());
    return lease;
  }

  /// As `x = x.to("cuda", non_blocking=True)`, with a batch that holds the next number.
  void send(const Lease& lease, int device = 0) {
    std::vector<std::byte>& target = on_device_.emplace_back(lease.bytes().size());
    stand_in_copy(device, target.data(), lease.bytes().data(), target.size());
  }

  /// Sends `count` batches to a GPU that catches up after every `lag` of them.
  void train(int count, int lag, int device = 0) {
    for (int step = 1; step <= count; ++step) {
      send(next(static_cast<int>(on_device_.size())), device);
      if (step % lag == 0) stand_in_finish_copies();
    }
  }

  int wrong_batches() {
    stand_in_finish_copies();
    int wrong = 0;
    for (std::size_t i = 0; i < on_device_.size(); ++i) {
      const auto differs = [=](std::byte b) { return b != static_cast<std::byte>(i); };
      wrong += std::ranges::any_of(on_device_[i], differs) ? 1 : 0;
    }
    return wrong;
  }

 private:
  std::unique_ptr<Ring> ring_ = std::make_unique<Ring>();
  std::deque<std::vector<std::byte>> on_device_;
};

TEST_F(Pinning, ALateCopyGetsItsOwnBatch) {
  train(200, 5);
  EXPECT_EQ(wrong_batches(), 0);
  EXPECT_EQ(stand_in_calls("cuMemHostRegister_v2"), 5);
  EXPECT_EQ(stand_in_calls("cuMemHostUnregister"), 0);
  EXPECT_LE(stand_in_calls("cuEventCreate") - stand_in_calls("cuEventDestroy_v2"), 2 * 5);
}

TEST_F(Pinning, WithoutTheFenceALateCopyGetsALaterBatch) {
  stand_in_drop_fences();
  train(200, 5);
  EXPECT_EQ(wrong_batches(), 160);
}

TEST_F(Pinning, TheFenceCoversOtherDevices) {
  train(50, 5, 1);
  EXPECT_EQ(wrong_batches(), 0);
}

TEST_F(Pinning, AFailedRegistrationLosesNothing) {
  train(3, 5);
  stand_in_fail("cuMemHostRegister_v2");
  train(50, 7);
  EXPECT_EQ(wrong_batches(), 0);
  EXPECT_EQ(stand_in_calls("cuMemHostRegister_v2"), 4);
  EXPECT_EQ(ring().pinning_failure(), "cuMemHostRegister_v2 failed with CUDA_ERROR_INVALID_VALUE");
}

TEST_F(Pinning, ASlotWithoutAFenceIsNotReused) {
  for (const char* call : {"cuEventQuery", "cuCtxRecordEvent", "cuEventCreate"}) {
    train(3, 5);
    stand_in_fail(call);
    train(20, 7);
    EXPECT_EQ(wrong_batches(), 0) << call;
    EXPECT_TRUE(ring().pinning_failure().starts_with(call));
    EXPECT_LE(ring().usage().pinned, 3U);
    EXPECT_STREQ(stand_in_faults(), "");
    stand_in_reset();
  }
}

TEST_F(Pinning, AMissingOrOldDriverIsAFailure) {
  for (const auto& [library, reason] :
       {std::pair{"libno-such-driver.so", "cannot be loaded"}, {"libm.so.6", "older than 12.5"}}) {
    Ring other;
    other.start_pinning(library, 0);
    EXPECT_FALSE(other.pin(held(other, 1).bytes().data()));
    EXPECT_NE(other.pinning_failure().find(reason), std::string::npos);
  }
}

TEST_F(Pinning, OnlyHeldSlotsOfTheRingArePinned) {
  Ring other;
  const std::byte elsewhere{};
  EXPECT_FALSE(ring().pin(held(other, 1).bytes().data()));
  EXPECT_FALSE(ring().pin(&elsewhere));
  EXPECT_FALSE(ring().pin(ring().acquire(kBytes).bytes().data()));
  const Lease lease = held(ring(), 1);
  EXPECT_TRUE(ring().pin(&lease.bytes().back()));
  EXPECT_TRUE(stand_in_is_pinned(lease.bytes().data()));
}

TEST_F(Pinning, DroppingALeaseOrARingCallsNoDriver) {
  Lease first = next(0);
  Lease second = next(1);
  send(first);
  stand_in_capture(true);
  std::thread([&] { first = {}; }).join();
  destroy_ring();
  second = {};
  stand_in_capture(false);
}

TEST_F(Pinning, SlotsOfADestroyedRingAreFreedOnceTheirCopiesEnd) {
  const std::byte* address = nullptr;
  {
    const Lease lease = next(0);
    address = lease.bytes().data();
    send(lease);
  }
  destroy_ring();
  Ring::settle();
  EXPECT_TRUE(stand_in_is_pinned(address));
  EXPECT_EQ(wrong_batches(), 0);
  Ring::settle();
  EXPECT_FALSE(stand_in_is_pinned(address));
}

TEST_F(Pinning, TheRingShrinksAfterManyWereHeld) {
  std::vector<Lease> leases(30);
  std::ranges::generate(leases, [this] { return next(0); });
  EXPECT_EQ(ring().usage().pinned, 30U);
  leases.clear();
  train(100, 1);
  EXPECT_LE(ring().usage().pinned, 3U);
}

TEST_F(Pinning, BatchesMayChangeTheirSize) {
  constexpr std::size_t kCapacity = 1 << 20;
  for (int value = 0; value < 120; ++value) {  // As a worker's slots are used.
    Ring::settle();
    Lease lease = ring().acquire_up_to(kCapacity);
    lease.shrink(value % 7 == 0 ? 100 : std::size_t{8000} * value);
    fill(lease, value);
    EXPECT_TRUE(lease.publish() && lease.take() && ring().pin(lease.bytes().data()));
    send(lease);
    if (value % 2 == 0) stand_in_finish_copies();
  }
  EXPECT_EQ(wrong_batches(), 0);
  EXPECT_LT(stand_in_calls("cuMemHostRegister_v2"), 40);
}

TEST_F(Pinning, ALargerBatchIsNeverHalfPinnedThoughNobodyPinsIt) {
  constexpr std::size_t kCapacity = 1 << 20;
  for (const bool is_exact : {true, false}) {
    next(0, kCapacity / 2 + 4096);
    Ring::settle();
    Lease lease = is_exact ? ring().acquire(kCapacity) : ring().acquire_up_to(kCapacity);
    fill(lease, is_exact ? 0 : 1);
    lease.shrink(kCapacity);
    lease.hand_over();
    send(lease);
  }
  EXPECT_EQ(wrong_batches(), 0);
}

TEST_F(Pinning, ItCreatesNoContextWhileAnotherDeviceHasOne) {
  stand_in_set_active(0, false);
  stand_in_set_active(1, true);
  train(10, 2, 1);
  destroy_ring();
  Ring::settle();
  EXPECT_GT(stand_in_calls("cuMemHostUnregister"), 0);
  EXPECT_FALSE(stand_in_is_active(0));
}

TEST_F(Pinning, ThreadsGetSlotsWhileTheDriverUnregisters) {
  static std::future<Lease> lease;
  static bool has_come = false;
  const auto acquire = [](void* other) {
    lease = std::async([=] { return static_cast<Ring*>(other)->acquire(kBytes); });
    has_come = lease.wait_for(std::chrono::seconds(20)) == std::future_status::ready;
  };
  Ring other;
  next(0);
  destroy_ring();
  stand_in_while_unregistering(acquire, &other);
  Ring::settle();
  EXPECT_TRUE(lease.valid() && lease.get() && has_come);
}

TEST_F(Pinning, AForkLeavesTheParentsPagesAndGivesTheChildACopy) {
  std::optional<Lease> lease = next(7);
  Child child([&] {
    const bool same = holds(*lease, 7);
    fill(*lease, 8);
    const bool pins = ring().pin(lease->bytes().data());
    lease.reset();
    Ring::settle();
    return same && !pins;
  });
  fill(*lease, 0);
  EXPECT_TRUE(child.succeeds());
  send(*lease);
  EXPECT_EQ(wrong_batches(), 0);
}

TEST_F(Pinning, ASlotThatAForkMadePrivateIsNotPinned) {
  const Lease lease = held(ring(), 1);
  EXPECT_TRUE(Child([] { return true; }).succeeds());
  EXPECT_FALSE(ring().pin(lease.bytes().data()));
  EXPECT_EQ(ring().pinning_failure(), "");
}

}  // namespace
}  // namespace ringloader
