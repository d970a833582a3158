#include "examples/llama/config.h"

#include <nlohmann/json.hpp>

#include <fstream>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"

namespace llama {
namespace {

using nlohmann::json;

// transformers writes null for an option that is not set.
bool Has(const json& object, const char* name) {
  return object.contains(name) && !object.at(name).is_null();
}

[[noreturn]] void Refuse(const json& object, const char* name, const std::string& why) {
  throw std::invalid_argument(
      absl::StrCat("'", name, "' is ", object.value(name, json()).dump(), ", but ", why));
}

// Refuses an option that is set to anything but the one value that is implemented.
void AllowOnly(const json& object, const char* name, const json& value) {
  if (!Has(object, name) || object.at(name) == value) return;
  Refuse(object, name, absl::StrCat("convoy-llama implements only ", value.dump()));
}

// Reads a switch or a positive number. A number may be left out only if `value` holds a default.
template <typename T>
void Read(const json& object, const char* name, T& value) {
  const json given = Has(object, name) ? object.at(name) : json(value);
  if constexpr (std::is_same_v<T, bool>) {
    if (!given.is_boolean()) Refuse(object, name, "must be true or false");
  } else if constexpr (std::is_integral_v<T>) {
    if (!given.is_number_integer() || given < 1 || given > 100'000'000) {
      Refuse(object, name, "must be a whole number from 1 to 100000000");
    }
  } else if (!given.is_number() || given <= 0) {
    Refuse(object, name, "must be a number above 0");
  }
  value = given.get<T>();
}

// transformers 5 keeps these options in "rope_parameters". Earlier versions have "rope_scaling",
// with "rope_theta" beside it, and the earliest call the kind "type".
void ReadRope(const json& file, Config& config) {
  const char* name = Has(file, "rope_scaling") ? "rope_scaling" : "rope_parameters";
  const json rope = Has(file, name) ? file.at(name) : json::object();
  if (!rope.is_object()) Refuse(file, name, "must be an object");
  for (const json* place : {&file, &rope}) {
    Read(*place, "rope_theta", config.rope_theta);
    AllowOnly(*place, "partial_rotary_factor", 1);
  }
  const char* kind = Has(rope, "rope_type") ? "rope_type" : "type";
  if (!Has(rope, kind) || rope.at(kind) == "default") return;
  if (rope.at(kind) != "llama3") {
    Refuse(rope, kind, R"(convoy-llama implements only "default" and "llama3")");
  }
  RopeScaling& scaling = config.rope_scaling.emplace();
  Read(rope, "factor", scaling.factor);
  Read(rope, "low_freq_factor", scaling.low_freq_factor);
  Read(rope, "high_freq_factor", scaling.high_freq_factor);
  Read(rope, "original_max_position_embeddings", scaling.original_max_position_embeddings);
  if (scaling.high_freq_factor <= scaling.low_freq_factor) {
    Refuse(rope, "high_freq_factor", "must be above 'low_freq_factor'");
  }
}

Config Parse(json file) {
  if (!file.is_object()) throw std::invalid_argument("it is no JSON object");
  AllowOnly(file, "model_type", "llama");
  AllowOnly(file, "architectures", json::array({"LlamaForCausalLM"}));
  AllowOnly(file, "hidden_act", "silu");
  AllowOnly(file, "attention_dropout", 0);
  AllowOnly(file, "quantization_config", nullptr);
  AllowOnly(file, "auto_map", nullptr);  // It names Python code that replaces the model's.

  Config config;
  Read(file, "vocab_size", config.vocab_size);
  Read(file, "hidden_size", config.hidden_size);
  Read(file, "intermediate_size", config.intermediate_size);
  Read(file, "num_hidden_layers", config.num_hidden_layers);
  Read(file, "num_attention_heads", config.num_attention_heads);
  config.num_key_value_heads = config.num_attention_heads;
  config.head_dim = config.hidden_size / config.num_attention_heads;
  Read(file, "num_key_value_heads", config.num_key_value_heads);
  Read(file, "head_dim", config.head_dim);
  Read(file, "rms_norm_eps", config.rms_norm_eps);
  Read(file, "tie_word_embeddings", config.tie_word_embeddings);
  Read(file, "attention_bias", config.attention_bias);
  Read(file, "mlp_bias", config.mlp_bias);
  ReadRope(file, config);
  if (config.num_attention_heads % config.num_key_value_heads != 0) {
    Refuse(file, "num_key_value_heads", "must divide 'num_attention_heads'");
  }
  if (config.head_dim % 2 != 0) Refuse(file, "head_dim", "a head's size must be even");
  if (Has(file, "pad_token_id")) {
    const json& pad = file.at("pad_token_id");
    if (!pad.is_number_integer() || pad < -config.vocab_size || pad >= config.vocab_size) {
      Refuse(file, "pad_token_id", "must be one of the 'vocab_size' tokens");
    }
    config.pad_token_id = pad.get<int64_t>();
  }

  // Otherwise from_pretrained would round the trained weights to the dtype of the original ones.
  for (const char* name : {"dtype", "torch_dtype"}) {
    if (file.contains(name)) file[name] = "float32";
  }
  config.text = file.dump(2) + "\n";
  return config;
}

class SavedConfig final : public convoy::State {
 public:
  explicit SavedConfig(std::string text) : text_(std::move(text)) {}

  absl::Status Save(convoy::StateWriter& writer) const override {
    writer.Write("", {text_.data(), {convoy::DType::kU8, {std::ssize(text_)}}});
    return absl::OkStatus();
  }

  // No tensor's shape depends on an option such as "rope_theta", so only this notices a change.
  absl::Status Restore(convoy::StateReader& reader) override {
    const std::optional<convoy::TensorSpec> spec = reader.Find("");
    if (!spec) return absl::OkStatus();
    std::string saved(spec->bytes(), '\0');
    if (!reader.Read("", {saved.data(), *spec}) || saved == text_) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "The run began with another config.json. Give the same --model, or another --run-dir.");
  }

 private:
  const std::string text_;
};

}  // namespace

absl::StatusOr<Config> ReadConfig(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "config.json";
  std::ifstream file(path);
  if (!file) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Cannot open ", path.string(), ". Give --model a folder that save_pretrained wrote."));
  }
  try {
    return Parse(json::parse(file));
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(
        absl::StrCat("Cannot use ", path.string(), ": ", error.what(), "."));
  }
}

void SaveConfig(convoy::Scaffold& scaffold, const Config& config) {
  scaffold.AddState("optional/model_config", std::make_shared<SavedConfig>(config.text));
}

}  // namespace llama
