#include "engine/model/checkpoint.h"

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/model/model.h"
#include "tests/support/status_testing.h"
#include "tests/unit/model/model_folder.h"

namespace baton {
namespace {

constexpr std::string_view kFile = "model.safetensors";
constexpr std::string_view kIndex = "model.safetensors.index.json";
constexpr std::string_view kTwoTensors = R"({"__metadata__": {"format": "pt"},
    "b": {"dtype": "I8", "shape": [2], "data_offsets": [12, 14]},
    "a": {"dtype": "F16", "shape": [2, 3], "data_offsets": [0, 12]}}  )";

absl::Status OpenFile(std::string_view bytes) {
  const ScratchFolder folder;
  folder.Write(kFile, bytes);
  return Checkpoint::Open(folder.path()).status();
}

TEST(CheckpointTest, GivesATensorOnlyInTheExpectedForm) {
  const ScratchFolder folder;
  folder.Write(kFile, Safetensors(kTwoTensors, "0123456789abcd"));
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Checkpoint::Open(folder.path()));
  using Shape = std::vector<int64_t>;

  ASSERT_OK_AND_ASSIGN(const HostTensor tensor, checkpoint.Get("a", Shape{2, 3}));
  EXPECT_EQ(tensor.type, DType::kF16);
  EXPECT_EQ(std::pair(tensor.rows, tensor.columns), std::pair(2, 3));
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(tensor.data), 12), "0123456789ab");

  EXPECT_THAT(checkpoint.Get("a", Shape{3, 2}),
              FailsWith("a has shape [2, 3], but config.json calls for [3, 2]"));
  EXPECT_THAT(checkpoint.Get("b", Shape{2}), FailsWith("tensor b is I8"));
  EXPECT_THAT(checkpoint.Get("c", Shape{2}), FailsWith("lacks tensor c"));
}

TEST(CheckpointTest, AFileCutAnywhereIsTruncated) {
  const std::string whole = Safetensors(kTwoTensors, "0123456789abcd");
  for (size_t size = 0; size < whole.size(); ++size) {
    ASSERT_THAT(OpenFile(whole.substr(0, size)), FailsWith("model.safetensors is truncated")) << size;
  }
  EXPECT_THAT(OpenFile(whole + "xy"), FailsWith("2 bytes after its last tensor"));
}

TEST(CheckpointTest, NamesFilesOfOtherKinds) {
  EXPECT_THAT(OpenFile("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"),
              FailsWith("git lfs pull"));
  EXPECT_THAT(OpenFile("<!DOCTYPE html>"), FailsWith("not a safetensors file"));
  EXPECT_THAT(OpenFile(Safetensors("{oops", "")), FailsWith("invalid JSON"));
  EXPECT_THAT(OpenFile(Safetensors("[]", "")), FailsWith("expected a JSON object"));

  const ScratchFolder folder;
  EXPECT_THAT(Checkpoint::Open(folder.path()), FailsWith("--load-format dummy"));
  folder.Write("pytorch_model.bin", "");
  EXPECT_THAT(Checkpoint::Open(folder.path()), FailsWith("convert pytorch_model.bin"));
}

TEST(CheckpointTest, ChecksEveryFieldOfTheHeader) {
  const std::vector<std::pair<std::string_view, std::string>> entries = {
      {R"(3)", "w is 3, but must be an object"},
      {R"({"shape": [1], "data_offsets": [0, 4]})", "w.dtype is missing"},
      {R"({"dtype": "F31", "shape": [1], "data_offsets": [0, 4]})", R"(w.dtype is "F31")"},
      {R"({"dtype": "F32", "data_offsets": [0, 4]})", "w.shape is missing"},
      {R"({"dtype": "F32", "shape": [-1, -1], "data_offsets": [0, 4]})", "w.shape[0] is -1"},
      {R"({"dtype": "F32", "shape": [2], "data_offsets": [0, 4]})", "not the size of F32[2]"},
      {R"({"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]})", "not the size of"},
      {R"({"dtype": "F32", "shape": [1], "data_offsets": [4]})", "a start and an end"},
      {R"({"dtype": "F32", "shape": [1], "data_offsets": [4, 0]})", "w.data_offsets[1] is 0"},
      {R"({"dtype": "F16", "shape": [1], "data_offsets": [2, 4]})", "before it ends at 0"},
      {R"({"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
          "v": {"dtype": "F16", "shape": [1], "data_offsets": [2, 4]})",
       "v.data_offsets is [2,4], but the tensor before it ends at 4"},
  };
  for (const auto& [entry, message] : entries) {
    EXPECT_THAT(OpenFile(Safetensors(absl::StrCat(R"({"w": )", entry, "}"), "1234")), FailsWith(message));
  }
}

TEST(CheckpointTest, ChecksTheIndex) {
  const ScratchFolder folder(RecordedCase("llama3_sharded"));
  const std::string shard = "model-00002-of-00003.safetensors";
  folder.Write(shard, folder.Read("model-00001-of-00003.safetensors"));
  EXPECT_THAT(Checkpoint::Open(folder.path()), FailsWith("is in both"));
  std::filesystem::remove(folder.path() / shard);
  EXPECT_THAT(Checkpoint::Open(folder.path()), FailsWith(shard + "\", but that file is missing"));
  folder.Write(kIndex, R"({"weight_map": {"w": "../model.safetensors"}})");
  EXPECT_THAT(Checkpoint::Open(folder.path()), FailsWith("within the folder"));
  folder.Write(kIndex, "{}");
  EXPECT_THAT(Checkpoint::Open(folder.path()), FailsWith("weight_map is missing"));
}

std::map<std::string, std::string> FingerprintOf(const std::filesystem::path& folder) {
  const Checkpoint checkpoint = Checkpoint::Open(folder).value();
  return ModelFingerprint(folder, LoadModelConfig(folder).value(), &checkpoint).value();
}

TEST(FingerprintTest, IgnoresShardingAndFollowsEachPartOfTheModel) {
  const std::filesystem::path original = RecordedCase("llama3_sharded");
  const ScratchFolder folder(original);
  std::string joined = JoinTensors(Checkpoint::Open(original)->tensors());
  folder.Write(kFile, joined);
  std::map<std::string, std::string> before = FingerprintOf(original);
  const auto changed_fields = [&] {
    const std::map<std::string, std::string> after = FingerprintOf(folder.path());
    std::string fields;
    for (const auto& [field, value] : after) fields += value == before[field] ? "" : field;
    before = after;
    return fields;
  };
  EXPECT_EQ(changed_fields(), "");

  ++joined.back();
  folder.Write(kFile, joined);
  EXPECT_EQ(changed_fields(), "weights");
  folder.Write("tokenizer.json", "{}");
  EXPECT_EQ(changed_fields(), "tokenizer");
  folder.Override("config.json", R"("rope_theta": 501)");
  EXPECT_EQ(changed_fields(), "rope");
  folder.Override("config.json", R"("rms_norm_eps": 1e-5)");
  EXPECT_EQ(changed_fields(), "shape");
}

}  // namespace
}  // namespace baton
