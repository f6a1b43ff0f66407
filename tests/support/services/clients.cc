#include "tests/support/services/clients.h"

#include <grpcpp/generic/generic_stub.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <thread>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "services/common/grpc_server.h"

namespace baton {

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

RawClient::RawClient(int port) : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const timeval timeout{.tv_sec = kPatience.count()};
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
  const sockaddr_in address{.sin_family = AF_INET,
                            .sin_port = htons(static_cast<in_port_t>(port)),
                            .sin_addr = {htonl(INADDR_LOOPBACK)}};
  PCHECK(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0);
}

void RawClient::Send(std::string_view bytes) const {
  send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

std::string RawClient::ReadThrough(std::string_view end) {
  while (end.empty() || received_.find(end) == std::string::npos) {
    std::array<char, 1 << 16> buffer;
    const ssize_t size = recv(socket_, buffer.data(), buffer.size(), 0);
    if (size < 0 && errno == EAGAIN) throw std::runtime_error("the server went silent after: " + received_);
    if (size <= 0) return std::exchange(received_, {});
    received_.append(buffer.data(), size);
  }
  std::string text = received_.substr(0, received_.find(end) + end.size());
  received_.erase(0, text.size());
  return text;
}

void RawClient::Close() {
  if (socket_ >= 0) close(std::exchange(socket_, -1));
}

std::string HttpGet(int port, std::string_view path) {
  RawClient client(port);
  client.Send(absl::StrCat("GET ", path, " HTTP/1.1\r\nConnection: close\r\n\r\n"));
  return client.ReadToEnd();
}

std::string Loopback(int port) { return absl::StrCat("127.0.0.1:", port); }

std::string GrpcHealth(int port, const std::string& service) {
  // Each message is one short field, so they are spelt out here instead of generated.
  const grpc::Slice question(absl::StrCat("\n", std::string(1, static_cast<char>(service.size())), service));
  const grpc::ByteBuffer request(&question, 1);
  grpc::ByteBuffer reply;
  grpc::ClientContext context;
  Inbox<grpc::Status> done;
  grpc::GenericStub stub(NewChannel(Loopback(port)));
  stub.UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &request, &reply,
                 [&done](const grpc::Status& status) { done.Push(status); });
  if (const grpc::Status status = done.Pop(); !status.ok()) return FromGrpcStatus(status).ToString();
  grpc::Slice answer;
  CHECK(reply.DumpToSingleSlice(&answer).ok() && answer.size() == 2);
  return answer.begin()[1] == 1 ? "SERVING" : "NOT_SERVING";
}

}  // namespace baton
