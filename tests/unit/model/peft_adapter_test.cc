#include "engine/model/peft_adapter.h"

#include <cmath>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/model/model.h"
#include "tests/support/status_testing.h"
#include "tests/unit/model/model_folder.h"

namespace baton {
namespace {

constexpr std::string_view kConfig = "adapter_config.json";
constexpr const char* kWeights = "adapter_model.safetensors";
constexpr const char* kDown = "base_model.model.model.layers.1.mlp.up_proj.lora_A.weight";
constexpr const char* kUp = "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight";

class PeftAdapterTest : public testing::Test {
 protected:
  absl::StatusOr<std::string> Digest(int max_rank = 16, std::string_view model = "lora_llama") const {
    folder_.Write(kWeights, JoinTensors(tensors_));
    ABSL_ASSIGN_OR_RETURN(const PeftAdapter adapter, PeftAdapter::Open(folder_.path()));
    const AdapterLayout layout = MakeAdapterLayout(LoadModelConfig(RecordedCase(model)).value(), max_rank);
    ABSL_ASSIGN_OR_RETURN(const PackedAdapter packed, adapter.Pack(layout));
    return packed.digest;
  }

  const std::filesystem::path recorded_ = RecordedCase("lora_llama") / "adapter";
  const ScratchFolder folder_{recorded_};
  const Checkpoint original_ = Checkpoint::OpenFile(recorded_, kWeights).value();
  Checkpoint::Tensors tensors_ = original_.tensors();
};

TEST_F(PeftAdapterTest, TheDigestIsOfTheEffectAlone) {
  ASSERT_OK_AND_ASSIGN(const std::string digest, Digest());
  folder_.Override(kConfig, R"("lora_dropout": 0.5, "modules_to_save": [], "init_lora_weights": "gaussian")");
  EXPECT_EQ(Digest(/*max_rank=*/64).value(), digest);

  folder_.Override(kConfig, R"("lora_alpha": 25)");
  ASSERT_OK_AND_ASSIGN(const std::string rescaled, Digest());
  EXPECT_NE(rescaled, digest);
  std::string bytes(reinterpret_cast<const char*>(tensors_[kUp].bytes.data()), tensors_[kUp].bytes.size());
  bytes.back() ^= '\x80';
  tensors_[kUp].bytes = std::as_bytes(std::span(bytes));
  EXPECT_NE(Digest().value(), rescaled);
}

TEST_F(PeftAdapterTest, NamesAVariantThatIsNotPlainLora) {
  const std::string config = folder_.Read(kConfig);
  for (const auto& [field, value] : {std::pair("peft_type", R"("IA3")"),
                                     {"use_dora", "true"},
                                     {"bias", R"("all")"},
                                     {"modules_to_save", R"(["lm_head"])"},
                                     {"trainable_token_indices", R"({"embed_tokens": [3]})"},
                                     {"init_lora_weights", R"("pissa")"}}) {
    folder_.Write(kConfig, config);
    folder_.Override(kConfig, absl::StrCat("\"", field, "\": ", value));
    EXPECT_THAT(Digest(), FailsWith(absl::StrCat(field, " is ")));
    EXPECT_THAT(Digest(), FailsWith("only plain LoRA"));
  }
}

TEST_F(PeftAdapterTest, NamesWhatDoesNotFitTheModel) {
  EXPECT_THAT(Digest(/*max_rank=*/0), FailsWith("it has rank 16 but --max-lora-rank is 0"));
  EXPECT_THAT(Digest(16, "qwen3_fp32"), FailsWith("down_proj to be 64 x 80 but this model's is 48 x 80"));
  tensors_["base_model.model.lm_head.lora_A.weight"] = tensors_[kDown];
  tensors_["base_model.model.lm_head.lora_B.weight"] = tensors_[kUp];
  EXPECT_THAT(Digest(), FailsWith("it adapts lm_head, which is not a matrix of this model's layers"));
}

TEST_F(PeftAdapterTest, NamesABadTensor) {
  const std::vector<float> nans(tensors_[kUp].bytes.size() / sizeof(float), NAN);
  tensors_[kUp].bytes = std::as_bytes(std::span(nans));
  EXPECT_THAT(Digest(), FailsWith("model.layers.1.mlp.up_proj holds a NaN"));
  tensors_[kUp].shape.push_back(1);
  EXPECT_THAT(Digest(), FailsWith("up_proj.lora_B.weight is not a matrix"));
  tensors_.erase(kUp);
  EXPECT_THAT(Digest(), FailsWith("up_proj lacks its lora_A or its lora_B"));
  tensors_["base_model.model.model.embed_tokens.lora_embedding_A"] = tensors_[kDown];
  EXPECT_THAT(Digest(), FailsWith("it has the tensor base_model.model.model.embed_tokens.lora_embedding_A"));
  tensors_.clear();
  EXPECT_THAT(Digest(), FailsWith("holds no tensor"));
  std::filesystem::rename(folder_.path() / kWeights, folder_.path() / "adapter_model.bin");
  EXPECT_THAT(PeftAdapter::Open(folder_.path()), FailsWith("convert adapter_model.bin"));
}

}  // namespace
}  // namespace baton
