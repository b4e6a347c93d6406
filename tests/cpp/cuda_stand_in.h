// A stand-in for the CUDA driver, with two devices whose copies finish only when a test says so.
// It notes each call that the real driver would refuse, or that would harm a real program.
#pragma once

#include <cstddef>

#pragma GCC visibility push(default)
extern "C" {

/// Queues a copy on the device. As a DMA engine does, it reads the pages that were registered,
/// whatever is mapped at `from` by then. From memory that is not pinned it copies at once.
void stand_in_copy(int device, void* to, const void* from, std::size_t bytes);
void stand_in_finish_copies();

bool stand_in_is_pinned(const void* address);
int stand_in_calls(const char* name);

/// Whether the device has a context, and a way to say so.
bool stand_in_is_active(int device);
void stand_in_set_active(int device, bool is_active);

/// The function runs inside the next call that unregisters, which may wait for a real GPU.
void stand_in_while_unregistering(void (*function)(void*), void* argument);

/// Makes a call fail from now on.
void stand_in_fail(const char* name);
/// Makes events complete at once, which is as good as having no fence.
void stand_in_drop_fences();
/// While a graph is being captured, any call is a fault.
void stand_in_capture(bool is_capturing);

/// One line for each fault.
const char* stand_in_faults();

/// Finishes the copies, and forgets all but registrations and events.
void stand_in_reset();
}
#pragma GCC visibility pop
