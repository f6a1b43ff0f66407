// Conversions between the engine's structs and the messages of cluster.proto. FromWire checks only what it
// needs to build the struct: ValidateRequest and the hand-off judge the values.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/cluster/v1/cluster.pb.h"
#include "engine/core/adapters.h"
#include "engine/core/handoff_messages.h"
#include "engine/core/request.h"

namespace baton {

namespace wire = cluster::v1;

wire::Status ToWire(const absl::Status& status);
absl::Status FromWire(const wire::Status& message);

// The logit bias comes back in order of token id.
wire::Request ToWire(const Request& request);
Request FromWire(const wire::Request& message);

wire::RequestOutput ToWire(const RequestOutput& output);
RequestOutput FromWire(const wire::RequestOutput& message);

wire::Adapters ToWire(const std::vector<AdapterInfo>& adapters);
std::vector<AdapterInfo> FromWire(const wire::Adapters& message);

wire::PeerMessage ToWire(const HandoffMessage& handoff);
// InvalidArgument for a hello, or a body that this version does not know.
absl::StatusOr<HandoffMessage> FromWire(const wire::PeerMessage& message);

}  // namespace baton
