// The kernels of convoy-cuda. Each index of a kernel writes its own outputs, with no atomics, so
// the kernel is deterministic and can also run as a plain loop on the host. A "slope" is the
// derivative of the loss with respect to an activation.
#pragma once

#include <cmath>
#include <cstddef>
#include <variant>

#ifdef __CUDACC__
#define SPIRALS_KERNEL __host__ __device__
#else
#define SPIRALS_KERNEL
#endif

namespace spirals {

// A dense layer's parameters are its weights, [outputs, inputs], and then its biases.
struct Layer {
  SPIRALS_KERNEL size_t weights() const { return inputs * outputs; }
  SPIRALS_KERNEL size_t size() const { return weights() + outputs; }

  size_t inputs = 0;
  size_t outputs = 0;
  size_t offset = 0;  // Where the layer starts in the flat buffers of parameters and gradients.
};

// Computes a layer's outputs. There is one index for each sample and output.
struct Forward {
  SPIRALS_KERNEL void operator()(size_t index) const {
    const size_t output = index % layer.outputs;
    const float* x = in + (index / layer.outputs * layer.inputs);
    const float* w = parameters + layer.offset + (output * layer.inputs);
    float sum = parameters[layer.offset + layer.weights() + output];
    for (size_t i = 0; i < layer.inputs; ++i) sum += w[i] * x[i];
    out[index] = is_hidden ? tanhf(sum) : sum;
  }

  Layer layer;
  bool is_hidden;
  const float* parameters;
  const float* in;
  float* out;
};

// Computes each sample's loss, whether it is classified correctly, and the slopes of the batch's
// mean loss. There is one index for each sample.
struct CrossEntropy {
  SPIRALS_KERNEL void operator()(size_t sample) const {
    const float* z = scores + (sample * classes);
    const auto label = static_cast<size_t>(labels[sample]);
    size_t best = 0;
    for (size_t c = 1; c < classes; ++c) best = z[c] > z[best] ? c : best;
    float total = 0;
    for (size_t c = 0; c < classes; ++c) total += expf(z[c] - z[best]);
    results[2 * sample] = logf(total) + z[best] - z[label];
    results[(2 * sample) + 1] = best == label ? 1 : 0;
    for (size_t c = 0; c < classes; ++c) {
      const float error = (expf(z[c] - z[best]) / total) - (c == label ? 1.0F : 0.0F);
      slopes[(sample * classes) + c] = error / static_cast<float>(samples);
    }
  }

  size_t samples;
  size_t classes;
  const float* scores;
  const float* labels;
  float* results;
  float* slopes;
};

// Averages the results of CrossEntropy over the batch: the loss at index 0, the accuracy at index
// 1.
struct Mean {
  SPIRALS_KERNEL void operator()(size_t column) const {
    float sum = 0;
    for (size_t sample = 0; sample < samples; ++sample) sum += results[(2 * sample) + column];
    means[column] = sum / static_cast<float>(samples);
  }

  size_t samples;
  const float* results;
  float* means;
};

// Computes a layer's gradients. There is one index for each parameter.
struct ParameterGradient {
  SPIRALS_KERNEL void operator()(size_t index) const {
    const bool is_bias = index >= layer.weights();
    const size_t output = is_bias ? index - layer.weights() : index / layer.inputs;
    float sum = 0;
    for (size_t sample = 0; sample < samples; ++sample) {
      const float x = is_bias ? 1 : in[(sample * layer.inputs) + (index % layer.inputs)];
      sum += x * out_slopes[(sample * layer.outputs) + output];
    }
    gradients[layer.offset + index] = sum;
  }

  Layer layer;
  size_t samples;
  const float* in;
  const float* out_slopes;
  float* gradients;
};

// Propagates the slopes back through a layer and the tanh before it. There is one index for each
// sample and input.
struct InputSlope {
  SPIRALS_KERNEL void operator()(size_t index) const {
    const float* slopes = out_slopes + (index / layer.inputs * layer.outputs);
    const float* w = parameters + layer.offset + (index % layer.inputs);
    float sum = 0;
    for (size_t o = 0; o < layer.outputs; ++o) sum += slopes[o] * w[o * layer.inputs];
    in_slopes[index] = sum * (1 - (in[index] * in[index]));
  }

  Layer layer;
  const float* parameters;
  const float* in;
  const float* out_slopes;
  float* in_slopes;
};

using Kernel = std::variant<Forward, CrossEntropy, Mean, ParameterGradient, InputSlope>;

inline void RunOnHost(const Kernel& kernel, size_t count) {
  std::visit(
      [count](const auto& body) {
        for (size_t index = 0; index < count; ++index) body(index);
      },
      kernel);
}

}  // namespace spirals
