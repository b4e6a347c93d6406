// A slot's generation and state, in one atomic word that lives in shared memory.
//
//   free --assign--> filling --publish--> ready --take--> held
//     ^-----------------------release (from any state)------'
//
// Only `publish` is a producer's. Everything else is the consumer's, so a producer that dies
// wedges nothing, and one that wakes up late finds another generation and publishes nothing.
#pragma once

#include <atomic>
#include <cstdint>

namespace ringloader {

class alignas(64) SlotWord {
 public:
  enum class State : std::uint8_t { free, filling, ready, held };

  /// Names one use of a slot by one process: the word's value while the slot is being filled.
  using Ticket = std::uint64_t;

  Ticket assign(std::uint32_t owner) noexcept {
    const std::uint64_t generation = (word_.load() + kOneGeneration) & kGenerationMask;
    const Ticket ticket = with(std::uint64_t{owner} << kOwnerShift | generation, State::filling);
    word_.store(ticket);
    return ticket;
  }

  /// Makes the producer's writes visible. False if the ticket is no longer current.
  bool publish(Ticket ticket) noexcept { return move(ticket, State::filling, State::ready); }

  /// False until the ticket's producer has published.
  bool take(Ticket ticket) noexcept { return move(ticket, State::ready, State::held); }

  void release() noexcept { word_.fetch_and(~kStateMask); }

  [[nodiscard]] State state() const noexcept {
    return static_cast<State>(word_.load() & kStateMask);
  }

 private:
  // From the top: 24 bits of owner (a pid has at most 22), 38 of generation, 2 of state.
  static constexpr int kOwnerShift = 40;
  static constexpr std::uint64_t kStateMask = 3;
  static constexpr std::uint64_t kOneGeneration = 4;
  static constexpr std::uint64_t kGenerationMask = (std::uint64_t{1} << kOwnerShift) - 4;

  static std::uint64_t with(std::uint64_t word, State state) noexcept {
    return (word & ~kStateMask) | static_cast<std::uint64_t>(state);
  }

  bool move(Ticket ticket, State from, State to) noexcept {
    std::uint64_t expected = with(ticket, from);
    return word_.compare_exchange_strong(expected, with(ticket, to));
  }

  std::atomic<std::uint64_t> word_{0};
  static_assert(std::atomic<std::uint64_t>::is_always_lock_free);
};

}  // namespace ringloader
