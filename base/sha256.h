// SHA-256, for whatever must hash equally in every process.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

struct evp_md_ctx_st;

namespace baton {

class Sha256 {
 public:
  using Digest = std::array<uint8_t, 32>;

  Sha256();
  ~Sha256();
  Sha256(const Sha256&) = delete;
  Sha256& operator=(const Sha256&) = delete;

  Sha256& Add(std::string_view bytes);

  template <typename T>
    requires std::has_unique_object_representations_v<T>
  Sha256& AddValues(std::span<const T> values) {
    return Add({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }

  // Each returns the digest of what was added, and starts again empty.
  Digest Finish();
  std::string FinishHex();

 private:
  evp_md_ctx_st* context_;
};

}  // namespace baton
