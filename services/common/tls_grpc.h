// gRPC's credentials for TLS files, and its TLS errors in plain words.
#pragma once

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "absl/status/statusor.h"
#include "services/common/tls_files.h"

namespace baton {

// Plaintext unless `files` are enabled. New connections follow changes to the files; open ones are left
// alone.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> NewServerCredentials(const TlsFiles& files);
// These accept any server that the authorities have signed, whatever its name: workers are dialled by
// address.
absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> NewClusterCredentials(const TlsFiles& files);

// `status` ended a stream to a worker before its first message. If TLS may be why, says so and what to check.
absl::Status ExplainDialFailure(const absl::Status& status, const TlsFiles& cluster_tls);

}  // namespace baton
