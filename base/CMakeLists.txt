baton_library(baton_base
  PUBLIC absl::status absl::status_macros absl::statusor absl::strings absl::str_format absl::log absl::check absl::time
         absl::flat_hash_map absl::flat_hash_set absl::any_invocable absl::cleanup
         nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE OpenSSL::Crypto)
