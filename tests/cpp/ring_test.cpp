#include "ring/ring.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <optional>
#include <thread>
#include <vector>

#include "ring/slot_word.h"
#include "ring_helpers.h"

namespace ringloader {
namespace {

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST(SlotWord, CannotBeTakenBeforeItIsPublished) {
  SlotWord word;
  const auto ticket = word.assign(7);
  EXPECT_FALSE(word.take(ticket));
  EXPECT_TRUE(word.publish(ticket));
  EXPECT_FALSE(word.publish(ticket));
  EXPECT_TRUE(word.take(ticket));
  EXPECT_EQ(word.state(), SlotWord::State::held);
}

TEST(SlotWord, IgnoresAProducerOfAnEarlierGeneration) {
  SlotWord word;
  const auto stale = word.assign(7);
  word.release();
  const auto current = word.assign(7);
  EXPECT_FALSE(word.publish(stale));
  EXPECT_TRUE(word.publish(current));
}

TEST(Ring, ReusesASlotOnceTheLastCopyOfItsLeaseIsGone) {
  Ring ring;
  Lease first = held(ring, 1);
  const std::byte* address = first.bytes().data();
  Lease copy = first;
  first = {};
  const Lease second = held(ring, 2);
  EXPECT_TRUE(holds(copy, 1));
  copy = {};
  EXPECT_EQ(ring.acquire(kBytes).bytes().data(), address);
}

TEST(Ring, GrowsWithoutDescriptorsAndShrinksAgain) {
  Ring ring;
  ring.keep_warm(3);
  std::vector<Lease> leases{held(ring, 0)};
  const auto descriptors = open_descriptors();
  std::vector<std::byte*> addresses;
  for (int i = 1; i < 500; ++i) leases.push_back(held(ring, i));
  EXPECT_EQ(open_descriptors(), descriptors);
  for (int i = 0; i < 500; ++i) {
    EXPECT_TRUE(holds(leases[i], i));
    addresses.push_back(leases[i].bytes().data());
  }
  EXPECT_EQ(ring.usage().leased, 500);

  leases.clear();
  EXPECT_EQ(ring.usage().leased, 0);
  EXPECT_EQ(ring.usage().warm, 3);
  EXPECT_EQ(std::ranges::count_if(addresses, in_memory), 3);
}

TEST(Ring, CoolsOnlyTheSlotsThatHaveLainIdle) {
  Ring ring;
  std::vector<Lease> leases{held(ring, 0), held(ring, 1)};
  const std::vector addresses{leases[0].bytes().data(), leases[1].bytes().data()};
  leases.clear();
  ring.cool_idle();
  EXPECT_EQ(std::ranges::count_if(addresses, in_memory), 2);
  std::byte* const used = held(ring, 2).bytes().data();
  ring.cool_idle();
  EXPECT_EQ(ring.usage().warm, 1);
  EXPECT_EQ(std::ranges::count_if(addresses, in_memory), 1);
  EXPECT_TRUE(in_memory(used));
}

TEST(Ring, FollowsBatchesThatChangeSize) {
  Ring ring;
  for (const std::size_t bytes : {0, 1, 5'000, 300'000, 2'000'000, 100}) {
    EXPECT_EQ(held(ring, 3, bytes).bytes().size(), bytes);
  }
  const std::byte* address = held(ring, 4, 100).bytes().data();
  EXPECT_TRUE(holds(ring.acquire(100), 4));
  EXPECT_EQ(ring.acquire(100).bytes().data(), address);
  EXPECT_LE(ring.usage().warm, 2);
}

TEST(Ring, RefusesAnImpossibleSize) {
  Ring ring;
  EXPECT_THROW(ring.acquire(std::size_t{1} << 60), std::bad_alloc);
  EXPECT_EQ(ring.usage().leased, 0);
}

TEST(Ring, LeasesOutliveTheirRingsAndShareOneDescriptor) {
  const auto descriptors = open_descriptors();
  std::vector<Lease> leases;
  for (int i = 0; i < 50; ++i) {
    Ring ring;
    leases.push_back(held(ring, i));
  }
  for (int i = 0; i < 50; ++i) EXPECT_TRUE(holds(leases[i], i));
  EXPECT_EQ(open_descriptors(), descriptors + 1);
  leases.clear();
  EXPECT_EQ(open_descriptors(), descriptors);
}

TEST(Ring, ThreadsFillPublishAndDropWithoutTearing) {
  Ring ring;
  std::atomic<int> torn = 0;
  std::vector<std::jthread> consumers;
  consumers.reserve(4);
  for (int consumer = 0; consumer < 4; ++consumer) {
    consumers.emplace_back([&, consumer] {
      for (int round = 0; round < 200; ++round) {
        const int value = consumer * 50 + round % 50;
        const Lease lease = ring.acquire(1000 + 3000 * (round % 3));
        const std::jthread producer([lease, value, &torn] {
          fill(lease, value);
          if (!lease.publish()) ++torn;
        });
        while (!lease.take()) std::this_thread::yield();
        if (!holds(lease, value)) ++torn;
      }
    });
  }
  consumers.clear();
  EXPECT_EQ(torn, 0);
  EXPECT_EQ(ring.usage().leased, 0);
}

TEST(RingFork, AChildCanFillAndPublishASlot) {
  Ring ring;
  const Lease lease = ring.acquire(kBytes);
  Child child([&] {
    fill(lease, 9);
    return lease.publish();
  });
  EXPECT_FALSE(lease.take());
  EXPECT_TRUE(child.succeeds());
  EXPECT_TRUE(lease.take());
  EXPECT_TRUE(holds(lease, 9));
}

TEST(RingFork, AChildKeepsItsBatchWhateverTheParentDoes) {
  Ring ring;
  Lease lease = held(ring, 1);
  Child child([&] { return holds(lease, 1); });
  EXPECT_TRUE(holds(lease, 1));
  fill(lease, 2);
  lease = {};
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(holds(held(ring, 3), 3));
  EXPECT_TRUE(child.succeeds());
}

TEST(RingFork, AParentKeepsItsSlotsWhateverTheChildDoes) {
  std::optional<Ring> ring(std::in_place);
  Lease batch = held(*ring, 1);
  Lease unfinished = ring->acquire(kBytes);
  fill(unfinished, 5);
  Child child([&] {
    fill(batch, 2);
    batch = {};
    unfinished = {};
    ring.reset();
    Ring own;
    return holds(held(own, 3), 3);
  });
  EXPECT_TRUE(child.succeeds());
  EXPECT_TRUE(holds(batch, 1));
  EXPECT_TRUE(holds(unfinished, 5));
  EXPECT_TRUE(unfinished.publish());
}

TEST(RingFork, ASlotThatWasHeldAtAForkIsSharedAgainLater) {
  Ring ring;
  Lease lease = held(ring, 1);
  const std::byte* address = lease.bytes().data();
  EXPECT_TRUE(Child([] { return true; }).succeeds());
  lease = {};
  lease = ring.acquire(kBytes);
  ASSERT_EQ(lease.bytes().data(), address);
  Child producer([&] {
    fill(lease, 7);
    return true;
  });
  EXPECT_TRUE(producer.succeeds());
  EXPECT_TRUE(holds(lease, 7));
}

TEST(RingFork, AChildCannotAcquireFromTheParentsRing) {
  Ring ring;
  Child child([&] {
    try {
      ring.acquire(1);
    } catch (const std::logic_error&) {
      return true;
    }
    return false;
  });
  EXPECT_TRUE(child.succeeds());
}

}  // namespace
}  // namespace ringloader
