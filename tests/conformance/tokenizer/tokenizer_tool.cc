// tokenizer_tool FOLDER: loads the folder's tokenizer and answers requests on standard input.
//
// A request is a line "COMMAND FLAG BYTES" and then that many bytes. A reply is a line "BYTES" and then that
// many bytes. Ids are written in decimal with spaces between them.
//
//   encode  text to ids. FLAG is add_special_tokens.
//   decode  ids to text. FLAG is skip_special_tokens.
//   stream  like decode, through a Detokenizer, with the byte FF after each piece.
//   bound   max_bytes_per_token.

#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "engine/text/detokenizer.h"
#include "engine/text/tokenizer.h"

namespace baton {
namespace {

std::vector<TokenId> ParseIds(const std::string& text) {
  std::istringstream stream(text);
  std::vector<TokenId> ids;
  for (TokenId id = 0; stream >> id;) ids.push_back(id);
  return ids;
}

absl::StatusOr<std::string> Answer(const Tokenizer& tokenizer, const std::string& command, bool flag,
                                   const std::string& body) {
  if (command == "encode") {
    ABSL_ASSIGN_OR_RETURN(const std::vector<TokenId> ids, tokenizer.Encode(body, flag));
    return absl::StrJoin(ids, " ");
  }
  if (command == "decode") return tokenizer.Decode(ParseIds(body), flag);
  if (command == "stream") {
    Detokenizer stream(tokenizer, {}, flag);
    std::string pieces;
    for (const TokenId id : ParseIds(body)) absl::StrAppend(&pieces, stream.Push(id), "\xFF");
    return pieces + stream.Flush();
  }
  if (command == "bound") return absl::StrCat(tokenizer.max_bytes_per_token());
  return InvalidArgument("unknown command ", command);
}

absl::Status Serve(const char* folder) {
  ABSL_ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Load(folder));
  std::string command;
  bool flag = false;
  std::streamsize bytes = 0;
  while (std::cin >> command >> flag >> bytes) {
    std::string body(bytes, '\0');
    std::cin.ignore().read(body.data(), bytes);
    ABSL_ASSIGN_OR_RETURN(const std::string reply, Answer(tokenizer, command, flag, body));
    std::cout << reply.size() << '\n' << reply;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  const absl::Status status =
      argc == 2 ? baton::Serve(argv[1]) : baton::InvalidArgument("usage: tokenizer_tool FOLDER");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
