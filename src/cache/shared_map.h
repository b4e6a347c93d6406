// A map from strings to bytes in shared memory of a fixed size. It only grows.
//
// What is put in never changes or moves, so readers need no lock and no lease. Any thread of any
// process that has the file may call any method. If one dies meanwhile, the room that it had taken
// is lost, and no more.
#pragma once

#include <boost/interprocess/mapped_region.hpp>
#include <functional>
#include <string_view>

#include "ring/shared_file.h"

namespace ringloader {

class SharedMap {
 public:
  /// It uses memory as it fills, and never more than its budget. That begins at 0, and can grow to
  /// `bytes`, which is kLeastBytes or more. Up to a quarter of those may be `note_bytes`. Throws if
  /// it cannot be mapped.
  SharedMap(std::size_t bytes, std::size_t note_bytes);

  /// Another process's, whose `descriptor` it takes over.
  explicit SharedMap(int descriptor);

  [[nodiscard]] int descriptor() const { return file_.descriptor(); }

  /// The latest value, or none.
  [[nodiscard]] std::span<const std::byte> find(std::string_view key) const;

  [[nodiscard]] bool has_room(std::string_view key, std::size_t bytes) const;

  /// `fill` writes the value, which is aligned to 8 bytes. False if there is no room.
  bool put(std::string_view key, std::size_t bytes, const std::function<void(std::byte*)>& fill);

  /// True for only one of all who call it with this key, and for none if there is no room.
  bool claim(std::string_view key);

  void add_to_budget(std::size_t bytes);
  [[nodiscard]] std::size_t budget() const;
  [[nodiscard]] std::size_t capacity() const;
  /// By keys and values.
  [[nodiscard]] std::size_t used() const;

  /// Zeroed bytes for what the processes share apart from the map, aligned to 8.
  [[nodiscard]] std::byte* notes() const;

  static constexpr std::size_t kLeastBytes = 1024;

 private:
  struct Head;
  struct Entry;
  [[nodiscard]] Head& head() const;
  [[nodiscard]] std::span<const std::byte> find_from(std::uint64_t offset,
                                                     std::string_view key) const;
  [[nodiscard]] std::uint64_t& bucket(std::string_view key) const;
  [[nodiscard]] std::byte* at(std::uint64_t offset) const;

  SharedFile file_;
  boost::interprocess::mapped_region region_;
};

}  // namespace ringloader
