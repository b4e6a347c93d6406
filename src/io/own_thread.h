#pragma once

#include <pthread.h>

#include <csignal>

namespace ringloader {

/// Signals such as Ctrl-C should interrupt the application's threads, not ours.
inline void prepare_own_thread(const char* name) {
  pthread_setname_np(pthread_self(), name);
  sigset_t signals;
  sigfillset(&signals);
  for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) {
    sigdelset(&signals, own);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace ringloader
