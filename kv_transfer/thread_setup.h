#pragma once

#include <pthread.h>

#include <csignal>

namespace baton {

// Names the calling thread, and leaves the process's signals to its other threads. The threads that UCX and
// NCCL start from it inherit that.
inline void SetUpTransportThread(const char* name) {
  pthread_setname_np(pthread_self(), name);
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace baton
