// A GPT and its optimizer, in plain libtorch. Its tokens are bytes, unless it has another
// vocabulary.
#pragma once

#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>
#include <torch/optim/adamw.h>
#include <torch/utils.h>
#include <torch/version.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "examples/lm/gpt_options.h"

namespace lm {

// Lets each position attend to itself and to those before it. libtorch 2 has a fused kernel for
// this, which never holds all the scores in memory.
inline torch::Tensor CausalAttention(const torch::Tensor& queries, const torch::Tensor& keys,
                                     const torch::Tensor& values) {
#if TORCH_VERSION_MAJOR >= 2
  return torch::scaled_dot_product_attention(queries, keys, values, /*attn_mask=*/{},
                                             /*dropout_p=*/0, /*is_causal=*/true);
#else
  const int64_t length = queries.size(2);
  const torch::Tensor hide_future =
      torch::full({length, length}, -INFINITY, queries.options()).triu(1);
  const torch::Tensor scores = (queries / std::sqrt(queries.size(3))).matmul(keys.transpose(2, 3));
  return (scores + hide_future).softmax(3).matmul(values);
#endif
}

// A transformer layer: causal self-attention, then a two-layer perceptron. Each reads the
// normalized residual stream, and adds its output to the stream.
class Layer : public torch::nn::Module {
 public:
  explicit Layer(const GptOptions& options) : heads_(options.heads), dropout_(options.dropout) {
    const int64_t width = options.width;
    const torch::nn::LayerNormOptions norm({width});
    attention_norm_ = register_module("attention_norm", torch::nn::LayerNorm(norm));
    attention_in_ = register_module("attention_in", torch::nn::Linear(width, 3 * width));
    attention_out_ = register_module("attention_out", torch::nn::Linear(width, width));
    mlp_norm_ = register_module("mlp_norm", torch::nn::LayerNorm(norm));
    mlp_in_ = register_module("mlp_in", torch::nn::Linear(width, 4 * width));
    mlp_out_ = register_module("mlp_out", torch::nn::Linear(4 * width, width));
  }

  torch::Tensor forward(torch::Tensor x) {
    x = x + Drop(attention_out_(Attend(attention_in_(attention_norm_(x)))));
    return x + Drop(mlp_out_(torch::gelu(mlp_in_(mlp_norm_(x)))));
  }

 private:
  torch::Tensor Attend(const torch::Tensor& packed) const {
    const int64_t length = packed.size(1);
    // The queries, keys and values, each as batch x head x position x feature.
    const std::vector<torch::Tensor> qkv =
        packed.view({packed.size(0), length, 3, heads_, -1}).permute({2, 0, 3, 1, 4}).unbind();
    return CausalAttention(qkv[0], qkv[1], qkv[2]).transpose(1, 2).flatten(2);
  }

  torch::Tensor Drop(const torch::Tensor& x) const {
    return torch::dropout(x, dropout_, is_training());
  }

  int64_t heads_;
  double dropout_;
  torch::nn::LayerNorm attention_norm_ = nullptr;
  torch::nn::Linear attention_in_ = nullptr;
  torch::nn::Linear attention_out_ = nullptr;
  torch::nn::LayerNorm mlp_norm_ = nullptr;
  torch::nn::Linear mlp_in_ = nullptr;
  torch::nn::Linear mlp_out_ = nullptr;
};

class Gpt : public torch::nn::Module {
 public:
  // Returns the module that is called in a layer's place, such as a convoy::Block.
  using Wrap = std::function<torch::nn::AnyModule(std::shared_ptr<Layer>)>;

  // Each layer is wrapped before the next is made, so a sharded model is never whole.
  explicit Gpt(const GptOptions& options, const Wrap& wrap = nullptr) : options_(options) {
    bytes_ = register_module("bytes", torch::nn::Embedding(options.vocabulary, options.width));
    positions_ = register_parameter("positions", torch::empty({options.context, options.width}));
    for (int64_t i = 0; i < options.layers; ++i) {
      auto layer = std::make_shared<Layer>(options);
      blocks_->push_back(wrap ? wrap(std::move(layer)) : torch::nn::AnyModule(std::move(layer)));
    }
    register_module("blocks", blocks_);
    norm_ =
        register_module("norm", torch::nn::LayerNorm(torch::nn::LayerNormOptions({options.width})));

    // As in GPT-2, the layers that add to the residual stream start smaller in a deeper model.
    const torch::NoGradGuard no_grad;
    for (const auto& named : named_parameters()) {
      const double shrink =
          named.key().ends_with("_out.weight") ? std::sqrt(2 * options.layers) : 1;
      if (named.value().dim() > 1) named.value().normal_(0, 0.02 / shrink);
      if (named.key().ends_with(".bias")) named.value().zero_();
    }
  }

  // Takes batch x length bytes as int64, and returns the logits of each next byte, as batch x
  // length x vocabulary.
  torch::Tensor forward(const torch::Tensor& bytes) {
    torch::Tensor x = bytes_(bytes) + positions_.slice(0, 0, bytes.size(1));
    x = blocks_->forward(torch::dropout(x, options_.dropout, is_training()));
    // The output layer's weights are tied to the embedding.
    return torch::linear(norm_(x), bytes_->weight);
  }

  // Returns the mean cross entropy, in nats, of each window's bytes after the first. `windows` may
  // have any integer dtype, and be on any device.
  torch::Tensor Loss(const torch::Tensor& windows) {
    const torch::Tensor bytes =
        windows.to(positions_.device(), /*non_blocking=*/true).to(torch::kLong);
    const torch::Tensor scores = forward(bytes.slice(1, 0, -1)).to(torch::kFloat);
    return torch::cross_entropy_loss(scores.flatten(0, 1), bytes.slice(1, 1).flatten());
  }

  // Samples `count` bytes that continue `prompt`, which must not be empty.
  std::string Continue(const std::string& prompt, int64_t count, double temperature) {
    const torch::NoGradGuard no_grad;
    std::vector<int64_t> text;
    for (const char byte : prompt) text.push_back(static_cast<uint8_t>(byte));
    std::string drawn;
    while (std::ssize(drawn) < count) {
      const std::vector recent(text.end() - std::min(options_.context, std::ssize(text)),
                               text.end());
      const torch::Tensor scores =
          forward(torch::tensor(recent).to(positions_.device()).unsqueeze(0));
      text.push_back((scores[0][-1].cpu() / temperature).softmax(0).multinomial(1).item<int64_t>());
      drawn += static_cast<char>(text.back());
    }
    return drawn;
  }

 private:
  GptOptions options_;
  torch::nn::Embedding bytes_ = nullptr;
  torch::Tensor positions_;
  torch::nn::Sequential blocks_;
  torch::nn::LayerNorm norm_ = nullptr;
};

// Weight decay applies to the matrices, but not to the biases or the layer norms' gains.
inline torch::optim::AdamW MakeAdamW(const Gpt& model, double rate) {
  std::vector<torch::Tensor> matrices;
  std::vector<torch::Tensor> vectors;
  for (const torch::Tensor& parameter : model.parameters()) {
    (parameter.dim() > 1 ? matrices : vectors).push_back(parameter);
  }
  using torch::optim::AdamWOptions;
  const auto options = [&](double decay) {
    return std::make_unique<AdamWOptions>(
        AdamWOptions(rate).betas({0.9, 0.99}).weight_decay(decay));
  };
  const std::vector<torch::optim::OptimizerParamGroup> groups = {{matrices, options(0.1)},
                                                                 {vectors, options(0)}};
  return torch::optim::AdamW(groups, AdamWOptions(rate));
}

}  // namespace lm
