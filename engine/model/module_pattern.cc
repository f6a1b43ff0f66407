#include "engine/model/module_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>

#include "absl/strings/str_cat.h"

namespace baton {

std::function<bool(const std::string&)> ReadPattern(const JsonField& field, std::string_view pattern) {
  const std::string bounded = absl::StrCat("(*LIMIT_MATCH=10000)", pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(bounded.data()), bounded.size(), PCRE2_ANCHORED, &error,
                    &offset, nullptr),
      pcre2_code_free);
  if (code == nullptr) {
    field.Reject("that is not a regular expression");
    return [](const std::string& /*module*/) { return true; };
  }
  return [code](const std::string& module) {
    pcre2_match_data* match = pcre2_match_data_create(1, nullptr);
    const int result = pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(), 0,
                                   0, match, nullptr);
    pcre2_match_data_free(match);
    return result >= 0;
  };
}

}  // namespace baton
