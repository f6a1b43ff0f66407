// NCCL and a GPU for pools in host memory, with the habits that make the real ones hard to use:
//
// - Joining and launching end on another thread, and any other call in the meantime is an error.
// - Sends are untagged, and a kernel waits for its peer for ever, even for a dead one.
// - An aborted receive writes rubbish on its way out, and an aborted send completes its receive with rubbish.
// - An abort waits for every kernel of the process, and meanwhile blocks launches and waits on streams.
#pragma once

#include "kv_transfer/nccl_library.h"

namespace baton::fake_nccl {

const nccl::Library& Library();

// Of this process.
struct Counts {
  int communicators = 0;
  int running_sends = 0;  // Kernels.
  int running_receives = 0;
  int posted_receives = 0;        // Calls with bytes, so far.
  int aborts_beside_kernels = 0;  // Of an idle communicator, so far.
};
Counts Count();

// While one lives, sends that start stand still, as on a peer that has frozen.
class HeldSends {
 public:
  HeldSends();
  ~HeldSends();
  HeldSends(const HeldSends&) = delete;
  HeldSends& operator=(const HeldSends&) = delete;

  // Those that are held stay so, but later ones run.
  void AdmitLaterSends();
};

// Sends that are held report an error from now on, as when the network fails.
void FailHeldSends();

}  // namespace baton::fake_nccl
