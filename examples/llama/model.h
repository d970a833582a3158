// A Llama whose layers, embedding and head are each a block, so that it may be larger than a
// device. It computes what transformers' LlamaForCausalLM does, and has the same state_dict.
#pragma once

#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>

#include <memory>
#include <vector>

#include "convoy/torch/block.h"
#include "examples/llama/config.h"
#include "examples/llama/layers.h"

namespace llama {

class Llama : public torch::nn::Module {
 public:
  // Every rank calls it. Each layer is sharded before the next is made, so no rank holds them all.
  Llama(convoy::Job& job, const Config& config, const convoy::BlockOptions& options)
      : config_(config) {
    // The embedding and the head save nothing but their inputs, so recomputing would gain nothing.
    convoy::BlockOptions once = options;
    once.recompute = false;

    const auto body = register_module("model", std::make_shared<torch::nn::Module>());
    const torch::nn::Embedding table(
        torch::nn::EmbeddingOptions(config.vocab_size, config.hidden_size)
            .padding_idx(config.pad_token_id));
    embedding_ = body->register_module("embed_tokens", convoy::Block(job, table, once));
    const auto list = body->register_module("layers", torch::nn::ModuleList());
    for (int64_t i = 0; i < config.num_hidden_layers; ++i) {
      layers_.emplace_back(job, std::make_shared<Layer>(config), options);
      list->push_back(layers_.back());
    }
    norm_ = body->register_module("norm", std::make_shared<RmsNorm>(config));
    if (config.tie_word_embeddings) return;
    const torch::nn::Linear head(
        torch::nn::LinearOptions(config.hidden_size, config.vocab_size).bias(false));
    head_ = register_module("lm_head", convoy::Block(job, head, once));
  }

  // Takes batch x length tokens, and returns the logits of each next token in 32 bits, as batch x
  // length x vocabulary.
  torch::Tensor forward(const torch::Tensor& tokens) {
    const torch::Tensor angles = RotaryAngles(config_, tokens.size(1), tokens.device());
    const torch::Tensor cos = angles.cos();
    const torch::Tensor sin = angles.sin();
    torch::Tensor x = embedding_(tokens);
    for (convoy::Block<Layer>& layer : layers_) x = layer(x, cos, sin);
    return Head(norm_->forward(x)).to(torch::kFloat);
  }

 private:
  torch::Tensor Head(const torch::Tensor& x) {
    if (!config_.tie_word_embeddings) return head_(x);
    // A block's parameters have values only within a call.
    const auto score = [](torch::nn::EmbeddingImpl& table, const torch::Tensor& features) {
      return torch::linear(features, table.weight);
    };
    return embedding_.Call(score, x);
  }

  Config config_;
  convoy::Block<torch::nn::EmbeddingImpl> embedding_ = nullptr;
  std::vector<convoy::Block<Layer>> layers_;
  std::shared_ptr<RmsNorm> norm_;
  convoy::Block<torch::nn::LinearImpl> head_ = nullptr;  // Empty if it is tied to the embedding.
};

}  // namespace llama
