// Read before every source of a sanitizer build. Abseil, Protobuf and gRPC lay out and poison their types
// differently when their headers detect a sanitizer, and would then disagree with their prebuilt libraries.
#pragma GCC system_header  // Elsewhere, undefining __has_feature is a warning.

#undef __SANITIZE_ADDRESS__
#undef __SANITIZE_THREAD__
#undef __has_feature
