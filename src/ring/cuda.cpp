#include "ring/cuda.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>

namespace ringloader {

using namespace cuda_abi;

struct Cuda::Driver {
  template <typename... Parameters>
  struct Call {
    const char* name = nullptr;
    Result (*function)(Parameters...) = nullptr;

    Call(void* library, const char* symbol)
        : name(symbol), function(reinterpret_cast<decltype(function)>(dlsym(library, symbol))) {
      if (function == nullptr) {
        throw CudaError(std::string("the CUDA driver is older than 12.5: it has no ") + symbol);
      }
    }
  };

  void* library;
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define RINGLOADER_DECLARE(member, symbol, ...) Call<__VA_ARGS__> member{library, #symbol};
  RINGLOADER_CUDA_CALLS(RINGLOADER_DECLARE)
#undef RINGLOADER_DECLARE

  explicit Driver(void* handle) : library(handle) {}

  void check(const char* call, Result result) const {
    if (result == kSuccess) return;
    const char* name = nullptr;
    const bool named = error_name.function(result, &name) == kSuccess && name != nullptr;
    throw CudaError(std::string(call) + " failed with " + (named ? name : std::to_string(result)));
  }

  template <typename Function, typename... Arguments>
  void run(const Function& call, Arguments... arguments) const {
    check(call.name, call.function(arguments...));
  }

  /// Leaves the thread's current context as it was.
  template <typename Function, typename... Arguments>
  void run_in(Context context, const Function& call, Arguments... arguments) const {
    run(push_context, context);
    const Result result = call.function(arguments...);
    pop_context.function(&context);
    check(call.name, result);
  }
};

Cuda& Cuda::of(const std::string& library) {
  static auto* const loaded = new std::map<std::string, Cuda>();
  const auto known = loaded->find(library);
  return (known != loaded->end() ? known : loaded->emplace(library, Cuda(library)).first)->second;
}

Cuda::Cuda(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw CudaError("the CUDA driver, " + library + ", cannot be loaded");
  driver_ = std::make_shared<Driver>(handle);
  driver_->run(driver_->init, 0U);
  int count = 0;
  driver_->run(driver_->device_count, &count);
  devices_.resize(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    driver_->run(driver_->device, &devices_[ordinal].handle, ordinal);
  }
}

Context Cuda::context_of(int ordinal) {
  if (ordinal < 0 || static_cast<std::size_t>(ordinal) >= devices_.size()) {
    throw CudaError("the CUDA driver has no device " + std::to_string(ordinal));
  }
  Device& device = devices_[ordinal];
  if (device.context == nullptr) {
    driver_->run(driver_->retain_context, &device.context, device.handle);
  }
  return device.context;
}

std::vector<int> Cuda::devices_in_use() const {
  std::vector<int> ordinals;
  for (int ordinal = 0; ordinal < std::ssize(devices_); ++ordinal) {
    unsigned flags = 0;
    int is_active = 0;
    driver_->run(driver_->context_state, devices_[ordinal].handle, &flags, &is_active);
    if (is_active != 0) ordinals.push_back(ordinal);
  }
  return ordinals;
}

int Cuda::pin(std::span<std::byte> memory, int preferred) {
  const std::vector<int> used = devices_in_use();
  const int device = used.empty() || std::ranges::count(used, preferred) > 0 ? preferred : used[0];
  driver_->run_in(context_of(device), driver_->pin, memory.data(), memory.size(),
                  kPortableAndMapped);
  return device;
}

void Cuda::unpin(std::byte* memory, int device) {
  driver_->run_in(context_of(device), driver_->unpin, memory);
}

Cuda::Fence Cuda::record() {
  Fence fence;
  fence.reserve(devices_.size());
  try {
    for (const int ordinal : devices_in_use()) {
      Event event = nullptr;
      driver_->run_in(context_of(ordinal), driver_->create_event, &event, kDisableTiming);
      fence.push_back(event);
      driver_->run_in(context_of(ordinal), driver_->record_event, context_of(ordinal), event);
    }
  } catch (const CudaError&) {
    for (Event event : fence) driver_->destroy_event.function(event);
    throw;
  }
  return fence;
}

bool Cuda::has_passed(Fence& fence) {
  for (; !fence.empty(); fence.pop_back()) {
    const Result result = driver_->query_event.function(fence.back());
    if (result == kNotReady) return false;
    driver_->check(driver_->query_event.name, result);
    driver_->destroy_event.function(fence.back());
  }
  return true;
}

}  // namespace ringloader
