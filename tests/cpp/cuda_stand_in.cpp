#include "cuda_stand_in.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "ring/cuda_abi.h"

// NOLINTBEGIN(readability-identifier-naming)
struct CUctx_st {
  struct Copy {
    void* to;
    const std::byte* from;
    std::size_t bytes;
  };
  bool is_active = false;
  std::deque<Copy> copies;
  std::size_t finished = 0;
};

struct CUevent_st {
  CUctx_st* context;
  std::size_t awaits;
};

namespace {

using namespace ringloader::cuda_abi;

constexpr Result kRefused = 1;

struct Registration {
  std::size_t bytes;
  std::byte* pages;  ///< A second mapping of the same pages.
};

struct Driver {
  std::array<CUctx_st, 2> devices;
  std::vector<Context> current;
  std::map<const std::byte*, Registration> registrations;

  struct Test {
    std::thread::id consumer = std::this_thread::get_id();
    pid_t process = getpid();
    std::map<std::string, int> calls;
    std::set<std::string> failing;
    bool drops_fences = false;
    bool is_capturing = false;
    std::function<void()> while_unregistering;
    std::string faults;
  } test;
};

Driver& driver() {
  static auto* const instance = new Driver();
  return *instance;
}

Result fault(const std::string& what) {
  driver().test.faults += what + "\n";
  return kRefused;
}

/// False if the call is to fail.
bool enter(const std::string& name, bool needs_context = false) {
  Driver::Test& test = driver().test;
  ++test.calls[name];
  if (test.is_capturing) fault(name + " during a capture");
  if (test.consumer != std::this_thread::get_id()) fault(name + " on another thread");
  if (test.process != getpid()) _exit(99);
  if (needs_context && driver().current.empty()) fault(name + " without a context");
  return !test.failing.contains(name);
}

auto find(const void* address) {
  const auto* at = static_cast<const std::byte*>(address);
  return std::ranges::find_if(driver().registrations, [=](const auto& entry) {
    return at >= entry.first && at < entry.first + entry.second.bytes;
  });
}

bool in_memory(const Registration& registration) {
  std::vector<unsigned char> pages(registration.bytes / getpagesize());
  return mincore(registration.pages, registration.bytes, pages.data()) == 0 &&
         std::ranges::all_of(pages, [](unsigned char flags) { return (flags & 1) != 0; });
}

/// Shared pages at a second address. mremap could do that too, but not under qemu-user.
void* map_again(const void* address, std::size_t bytes) {
  const auto wanted = reinterpret_cast<std::uintptr_t>(address);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    std::uintptr_t offset = 0;
    char dash = 0;
    ino_t inode = 0;
    std::string access;
    std::string device;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> access >> offset >> device >>
        std::dec >> inode;
    if (wanted < begin || wanted >= end || !access.ends_with('s')) continue;
    for (const auto& link : std::filesystem::directory_iterator("/proc/self/fd")) {
      const int descriptor = std::stoi(link.path().filename());
      struct stat status{};
      if (fstat(descriptor, &status) != 0 || status.st_ino != inode || status.st_nlink > 0)
        continue;
      return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor,
                  static_cast<off_t>(offset + wanted - begin));
    }
  }
  return MAP_FAILED;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Each definition below has to match its declaration.
#define RINGLOADER_DECLARE(member, symbol, ...) Result symbol(__VA_ARGS__);
RINGLOADER_CUDA_CALLS(RINGLOADER_DECLARE)

Result cuInit(unsigned /*flags*/) { return enter(__func__) ? kSuccess : kRefused; }

Result cuGetErrorName(Result /*result*/, const char** name) {
  *name = "CUDA_ERROR_INVALID_VALUE";
  return kSuccess;
}

Result cuDeviceGetCount(int* count) {
  *count = static_cast<int>(driver().devices.size());
  return kSuccess;
}

Result cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return kSuccess;
}

Result cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = driver().devices.at(device).is_active ? 1 : 0;
  return kSuccess;
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  *context = &driver().devices.at(device);
  (*context)->is_active = true;
  return kSuccess;
}

Result cuCtxPushCurrent_v2(Context context) {
  if (!driver().current.empty()) fault("a context was left current");
  driver().current.push_back(context);
  return kSuccess;
}

Result cuCtxPopCurrent_v2(Context* context) {
  *context = driver().current.back();
  driver().current.pop_back();
  return kSuccess;
}

Result cuMemHostRegister_v2(void* address, std::size_t bytes, unsigned /*flags*/) {
  if (!enter(__func__, true)) return kRefused;
  driver().current.back()->is_active = true;
  if (stand_in_is_pinned(address)) return fault("memory was registered twice");
  void* pages = map_again(address, bytes);
  if (pages == MAP_FAILED) return fault("private memory was registered");
  auto* first = static_cast<std::byte*>(pages);
  for (std::size_t at = 0; at < bytes; at += getpagesize()) {
    static_cast<void>(*static_cast<volatile std::byte*>(first + at));
  }
  driver().registrations[static_cast<std::byte*>(address)] = {bytes, first};
  return kSuccess;
}

Result cuMemHostUnregister(void* address) {
  if (!enter(__func__, true)) return kRefused;
  if (const auto act = std::exchange(driver().test.while_unregistering, nullptr)) act();
  const auto entry = driver().registrations.find(static_cast<std::byte*>(address));
  if (entry == driver().registrations.end()) return fault("unknown memory was unregistered");
  const auto [bytes, pages] = entry->second;
  if (!in_memory(entry->second)) fault("registered pages were discarded");
  for (const CUctx_st& device : driver().devices) {
    for (const CUctx_st::Copy& copy : device.copies) {
      if (copy.from >= pages && copy.from < pages + bytes) return fault("unregistered in mid-copy");
    }
  }
  munmap(pages, bytes);
  driver().registrations.erase(entry);
  return kSuccess;
}

Result cuEventCreate(Event* event, unsigned /*flags*/) {
  if (!enter(__func__, true)) return kRefused;
  *event = new CUevent_st{driver().current.back(), 0};
  return kSuccess;
}

Result cuCtxRecordEvent(Context context, Event event) {
  if (!enter(__func__)) return kRefused;
  if (event->context != context) return fault("an event was recorded in another context");
  event->awaits = driver().test.drops_fences ? 0 : context->finished + context->copies.size();
  return kSuccess;
}

Result cuEventQuery(Event event) {
  if (!enter(__func__)) return kRefused;
  return event->context->finished >= event->awaits ? kSuccess : kNotReady;
}

Result cuEventDestroy_v2(Event event) {
  enter(__func__);
  delete event;
  return kSuccess;
}
// NOLINTEND(readability-identifier-naming)

void stand_in_copy(int device, void* to, const void* from, std::size_t bytes) {
  CUctx_st& context = driver().devices.at(device);
  context.is_active = true;
  const auto entry = find(from);
  if (entry == driver().registrations.end()) {
    std::memcpy(to, from, bytes);
    return;
  }
  const std::size_t offset = static_cast<const std::byte*>(from) - entry->first;
  if (offset + bytes > entry->second.bytes) {
    fault("a copy runs past the end of a registration");
  } else {
    context.copies.push_back({to, entry->second.pages + offset, bytes});
  }
}

void stand_in_finish_copies() {
  for (CUctx_st& device : driver().devices) {
    for (; !device.copies.empty(); device.copies.pop_front(), ++device.finished) {
      const CUctx_st::Copy& copy = device.copies.front();
      std::memcpy(copy.to, copy.from, copy.bytes);
    }
  }
}

bool stand_in_is_pinned(const void* address) {
  return find(address) != driver().registrations.end();
}

bool stand_in_is_active(int device) { return driver().devices.at(device).is_active; }
void stand_in_set_active(int device, bool is_active) {
  driver().devices.at(device).is_active = is_active;
}

void stand_in_while_unregistering(void (*function)(void*), void* argument) {
  driver().test.while_unregistering = [=] { function(argument); };
}

int stand_in_calls(const char* name) { return driver().test.calls[name]; }
void stand_in_fail(const char* name) { driver().test.failing.insert(name); }
void stand_in_drop_fences() { driver().test.drops_fences = true; }
void stand_in_capture(bool is_capturing) { driver().test.is_capturing = is_capturing; }
const char* stand_in_faults() { return driver().test.faults.c_str(); }

void stand_in_reset() {
  stand_in_finish_copies();
  driver().test = {};
}
}
#pragma GCC visibility pop
