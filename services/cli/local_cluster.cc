#include "services/cli/local_cluster.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "services/cli/terminal.h"
#include "services/common/net.h"
#include "services/common/process.h"
#include "services/common/tls_flags.h"

namespace baton::cli {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kPollInterval = absl::Milliseconds(20);
constexpr absl::Duration kAttachTimeout = absl::Seconds(60);
// Beyond a service's own drain timeout.
constexpr absl::Duration kExitGrace = absl::Seconds(10);

// The router starts last, since it needs its workers' ports, but its own should not fail after a long load.
absl::Status CheckPortsAreFree(const RouterOptions& router) {
  const auto http = Listen(router.host, router.port, "--port");
  ABSL_RETURN_IF_ERROR(http.status());
  return Listen(router.host, router.grpc_port, "--grpc-port").status();
}

absl::StatusOr<fs::path> MakeTemporaryFolder() {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  std::string path = (error ? fs::path("/tmp") : parent) / "baton-XXXXXX";
  if (mkdtemp(path.data()) != nullptr) return fs::path(path);
  const int cause = errno;
  return absl::ErrnoToStatus(cause, absl::StrCat("set TMPDIR to a writable folder: cannot create ", path));
}

// A wildcard is an address to listen on, not one to dial.
std::string_view HostToDial(std::string_view host) {
  if (host == "0.0.0.0") return "127.0.0.1";
  return host == "::" || host == "[::]" ? "::1" : host;
}

}  // namespace

std::string LocalCluster::Service::Obituary() const {
  if (log.exit_error.empty()) return absl::StrCat(log.label, " ", process->DescribeEnd());
  return absl::StrCat(log.label, ": ", absl::StripTrailingAsciiWhitespace(log.exit_error));
}

absl::Status LocalCluster::Start() {
  const ClusterOptions& options = flags_.options();
  if (options.model.empty()) return InvalidArgument("the model's name is empty; give a name or a folder");
  ABSL_RETURN_IF_ERROR(CheckClientTls(options.router.client_tls));
  ABSL_RETURN_IF_ERROR(CheckClusterTls(options.router.cluster_tls));
  ABSL_RETURN_IF_ERROR(CheckPortsAreFree(options.router));
  ABSL_RETURN_IF_ERROR(ClearReadyFile(options.ready_file));
  ABSL_ASSIGN_OR_RETURN(ready_folder_, MakeTemporaryFolder());
  absl::Status outcome = StartServices();
  if (!outcome.ok()) services_.clear();
  std::error_code ignored;
  fs::remove_all(ready_folder_, ignored);
  return outcome;
}

absl::Status LocalCluster::StartServices() {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> workers, StartWorkers());
  ABSL_RETURN_IF_ERROR(StartRouter(workers));
  ABSL_RETURN_IF_ERROR(AwaitAttached(workers.size()));
  return WriteReadyFile(flags_.options().ready_file,
                        {{"port", router_ports_.port}, {"grpc_port", router_ports_.grpc_port}});
}

absl::Status LocalCluster::Launch(Role role, int count, const std::vector<std::string>& arguments) {
  constexpr std::array kNames = {"prefill", "decode", "router"};
  const std::string name = kNames[static_cast<size_t>(role)];
  for (int number = 1; number <= count; ++number) {
    ABSL_ASSIGN_OR_RETURN(const fs::path program, FindSibling("baton-" + name));
    const std::string label = count == 1 ? name : absl::StrCat(name, "-", number);
    Service& service = services_.emplace_back(Service{role, {name, label}, ready_folder_ / label});
    std::vector<std::string> all_arguments = arguments;
    all_arguments.push_back("--ready-file=" + service.ready_file.string());
    const auto relay = [this, &service](std::string_view output) { log_.Relay(service.log, output); };
    ABSL_ASSIGN_OR_RETURN(service.process, ChildProcess::Start(program, std::move(all_arguments), relay));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> LocalCluster::StartWorkers() {
  ABSL_RETURN_IF_ERROR(Launch(Role::kPrefill, flags_.options().prefill_workers, flags_.WorkerArguments()));
  ABSL_RETURN_IF_ERROR(Launch(Role::kDecode, flags_.options().decode_workers, flags_.WorkerArguments()));
  std::vector<std::string> addresses;
  for (const Service& worker : services_) {
    ABSL_ASSIGN_OR_RETURN(const ServicePorts ports, AwaitReady(worker));
    addresses.push_back(JoinHostPort("127.0.0.1", ports.port));
  }
  return addresses;
}

absl::Status LocalCluster::StartRouter(const std::vector<std::string>& worker_addresses) {
  ABSL_RETURN_IF_ERROR(Launch(Role::kRouter, 1, flags_.RouterArguments(worker_addresses)));
  ABSL_ASSIGN_OR_RETURN(router_ports_, AwaitReady(services_.back()));
  const RouterOptions& router = flags_.options().router;
  // The port is our own child's, whose certificate need not name this address. If it asks for one in turn,
  // it accepts its own from this machine.
  endpoint_ = {.url = absl::StrCat(router.client_tls.enabled() ? "https://" : "http://",
                                   JoinHostPort(HostToDial(router.host), router_ports_.port)),
               .api_key = ResolveApiKey(router),
               .bypass_proxy = true,
               .tls = router.client_tls,
               .verify_certificate = false};
  return absl::OkStatus();
}

absl::Status LocalCluster::AwaitAttached(size_t workers) {
  const auto check = [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const ClusterStatus status, FetchStatus(endpoint_));
    for (const WorkerStatus& worker : status.workers) {
      if (worker.state == "ready") continue;
      return absl::DeadlineExceededError(
          absl::StrCat(worker.address, " is ", worker.state, ": ", worker.detail));
    }
    if (status.ready && status.workers.size() == workers) return absl::OkStatus();
    return absl::DeadlineExceededError(absl::StrCat("it lists ", status.workers.size(), " of ", workers));
  };
  const absl::Time deadline = absl::Now() + kAttachTimeout;
  absl::Status outcome;
  ABSL_RETURN_IF_ERROR(Await([&] {
    outcome = check();
    return outcome.ok() || absl::IsInvalidArgument(outcome) || absl::Now() > deadline;
  }));
  return WithContext(outcome, "cannot confirm that the router has its workers");
}

absl::StatusOr<ServicePorts> LocalCluster::AwaitReady(const Service& service) {
  ABSL_RETURN_IF_ERROR(Await([&] { return !absl::IsNotFound(ReadReadyFile(service.ready_file).status()); }));
  return ReadReadyFile(service.ready_file);
}

absl::Status LocalCluster::Await(const std::function<bool()>& condition) {
  while (true) {
    if (StopRequested()) return absl::CancelledError("interrupted");
    for (const Service& service : services_) {
      if (service.process->HasEnded()) return absl::AbortedError(service.Obituary());
    }
    if (condition()) return absl::OkStatus();
    absl::SleepFor(kPollInterval);
  }
}

absl::Status LocalCluster::CheckServices() {
  const Service& router = services_.back();
  if (router.process->HasEnded()) return absl::AbortedError(router.Obituary());
  services_.remove_if([](const Service& service) {
    if (service.role == Role::kRouter || !service.process->HasEnded()) return false;
    LOG(WARNING) << service.Obituary();
    return true;
  });
  if (std::ranges::count(services_, Role::kDecode, &Service::role) > 0) return absl::OkStatus();
  return absl::AbortedError("no decode worker is left");
}

// Each role stops before the one that it depends on.
void LocalCluster::Stop() {
  const ClusterOptions& options = flags_.options();
  StopAll(Role::kRouter,
          absl::Seconds(options.router.drain_delay_seconds + options.router.drain_timeout_seconds));
  StopAll(Role::kDecode, absl::Seconds(options.worker.drain_timeout_seconds));
  StopAll(Role::kPrefill, absl::Seconds(options.worker.drain_timeout_seconds));
}

void LocalCluster::StopAll(Role role, absl::Duration drain_time) {
  for (const Service& service : services_) {
    if (service.role == role) service.process->AskToStop();
  }
  const absl::Time deadline = absl::Now() + drain_time + kExitGrace;
  for (const Service& service : services_) {
    if (service.role != role) continue;
    while (!service.process->HasEnded() && absl::Now() < deadline) absl::SleepFor(kPollInterval);
    if (!service.process->HasEnded()) LOG(WARNING) << service.log.label << " did not stop, and is killed";
    service.process->Kill();
  }
}

}  // namespace baton::cli
