// The layers of a Llama, in plain libtorch. Their parameters have the names that transformers gives
// them.
#pragma once

#include <torch/nn/module.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>
#include <memory>
#include <numbers>

#include "examples/llama/config.h"

namespace llama {

// Returns a linear layer that is registered with `parent`.
inline torch::nn::Linear AddLinear(torch::nn::Module& parent, const char* name, int64_t inputs,
                                   int64_t outputs, bool bias) {
  return parent.register_module(
      name, torch::nn::Linear(torch::nn::LinearOptions(inputs, outputs).bias(bias)));
}

// Scales each vector to a root mean square of 1, in 32 bits, and then each feature by its weight.
class RmsNorm : public torch::nn::Module {
 public:
  explicit RmsNorm(const Config& config)
      : epsilon_(config.rms_norm_eps),
        weight_(register_parameter("weight", torch::ones({config.hidden_size}))) {}

  torch::Tensor forward(const torch::Tensor& x) {
    const torch::Tensor wide = x.to(torch::kFloat);
    const torch::Tensor scale = (wide.square().mean(-1, /*keepdim=*/true) + epsilon_).rsqrt();
    return weight_ * (wide * scale).to(x.scalar_type());
  }

 private:
  double epsilon_;
  torch::Tensor weight_;
};

// Rotary positions: each pair of a head's features is turned by an angle that grows with the
// position, so the product of a query and a key depends only on their distance. This returns the
// angles, as position x pair.
inline torch::Tensor RotaryAngles(const Config& config, int64_t length, torch::Device device) {
  const auto floats = torch::dtype(torch::kFloat).device(device);
  const torch::Tensor exponents = torch::arange(0, config.head_dim, 2, floats) / config.head_dim;
  torch::Tensor speeds = torch::pow(config.rope_theta, exponents).reciprocal();
  if (const auto& scaling = config.rope_scaling) {
    // Pairs that turn often within the original context keep their speed, those that turn seldom
    // are slowed by the factor, and those in between are blended.
    const torch::Tensor turns =
        speeds * (scaling->original_max_position_embeddings / (2 * std::numbers::pi));
    const torch::Tensor kept =
        (turns - scaling->low_freq_factor) / (scaling->high_freq_factor - scaling->low_freq_factor);
    speeds = torch::lerp(speeds / scaling->factor, speeds, kept.clamp(0, 1));
  }
  return torch::arange(length, floats).unsqueeze(1) * speeds;
}

// Turns the pairs of `x`. A pair has one feature from each half of the head.
inline torch::Tensor Rotate(const torch::Tensor& x, const torch::Tensor& cos,
                            const torch::Tensor& sin) {
  const auto half = x.chunk(2, -1);
  return torch::cat({(half[0] * cos) - (half[1] * sin), (half[1] * cos) + (half[0] * sin)}, -1);
}

// Causal grouped-query attention: several heads of queries share one head of keys and values.
class Attention : public torch::nn::Module {
 public:
  explicit Attention(const Config& config)
      : head_size_(config.head_dim),
        group_size_(config.num_attention_heads / config.num_key_value_heads) {
    const int64_t width = config.hidden_size;
    const int64_t all = config.num_attention_heads * head_size_;
    const int64_t shared = config.num_key_value_heads * head_size_;
    queries_ = AddLinear(*this, "q_proj", width, all, config.attention_bias);
    keys_ = AddLinear(*this, "k_proj", width, shared, config.attention_bias);
    values_ = AddLinear(*this, "v_proj", width, shared, config.attention_bias);
    out_ = AddLinear(*this, "o_proj", all, width, config.attention_bias);
  }

  torch::Tensor forward(const torch::Tensor& x, const torch::Tensor& cos,
                        const torch::Tensor& sin) {
    const torch::Tensor queries = Rotate(Heads(queries_(x)), cos, sin);
    const torch::Tensor keys = ForEachQuery(Rotate(Heads(keys_(x)), cos, sin));
    const torch::Tensor values = ForEachQuery(Heads(values_(x)));
    const torch::Tensor attended = torch::scaled_dot_product_attention(
        queries, keys, values, /*attn_mask=*/{}, /*dropout_p=*/0, /*is_causal=*/true);
    return out_(attended.transpose(1, 2).flatten(2));
  }

 private:
  // Returns batch x head x position x feature.
  torch::Tensor Heads(const torch::Tensor& x) const {
    return x.unflatten(2, {-1, head_size_}).transpose(1, 2);
  }

  torch::Tensor ForEachQuery(const torch::Tensor& heads) const {
    return heads.unsqueeze(2).expand({-1, -1, group_size_, -1, -1}).flatten(1, 2);
  }

  int64_t head_size_;
  int64_t group_size_;
  torch::nn::Linear queries_ = nullptr;
  torch::nn::Linear keys_ = nullptr;
  torch::nn::Linear values_ = nullptr;
  torch::nn::Linear out_ = nullptr;
};

// A two-layer perceptron whose hidden units are gated (SwiGLU).
class Mlp : public torch::nn::Module {
 public:
  explicit Mlp(const Config& config) {
    const int64_t width = config.hidden_size;
    gate_ = AddLinear(*this, "gate_proj", width, config.intermediate_size, config.mlp_bias);
    up_ = AddLinear(*this, "up_proj", width, config.intermediate_size, config.mlp_bias);
    down_ = AddLinear(*this, "down_proj", config.intermediate_size, width, config.mlp_bias);
  }

  torch::Tensor forward(const torch::Tensor& x) { return down_(torch::silu(gate_(x)) * up_(x)); }

 private:
  torch::nn::Linear gate_ = nullptr;
  torch::nn::Linear up_ = nullptr;
  torch::nn::Linear down_ = nullptr;
};

// Attention, then the perceptron. Each reads the normalized residual stream, and adds to it.
class Layer : public torch::nn::Module {
 public:
  explicit Layer(const Config& config)
      : attention_norm_(register_module("input_layernorm", std::make_shared<RmsNorm>(config))),
        attention_(register_module("self_attn", std::make_shared<Attention>(config))),
        mlp_norm_(register_module("post_attention_layernorm", std::make_shared<RmsNorm>(config))),
        mlp_(register_module("mlp", std::make_shared<Mlp>(config))) {}

  // `cos` and `sin` are those of the RotaryAngles.
  torch::Tensor forward(torch::Tensor x, const torch::Tensor& cos, const torch::Tensor& sin) {
    x = x + attention_->forward(attention_norm_->forward(x), cos, sin);
    return x + mlp_->forward(mlp_norm_->forward(x));
  }

 private:
  std::shared_ptr<RmsNorm> attention_norm_;
  std::shared_ptr<Attention> attention_;
  std::shared_ptr<RmsNorm> mlp_norm_;
  std::shared_ptr<Mlp> mlp_;
};

}  // namespace llama
