#include "examples/cuda/network.h"

#include <array>
#include <numbers>
#include <random>

namespace spirals {
namespace {

constexpr size_t kClasses = 3;
constexpr std::array<size_t, 4> kWidths = {2, 64, 64, kClasses};

// Returns values that spread evenly over [0, 1) as `number` counts up, if `step` is irrational.
double Fraction(int64_t number, double step) {
  return std::fmod(static_cast<double>(number) * step, 1.0);
}

std::array<float, 2> Point(int64_t number) {
  const double radius = Fraction(number, std::numbers::phi);
  const double angle = (2 * std::numbers::pi * static_cast<double>(number % kClasses) / kClasses) +
                       (5 * radius) + Fraction(number, std::numbers::sqrt2);
  return {static_cast<float>(2 * radius * std::cos(angle)),
          static_cast<float>(2 * radius * std::sin(angle))};
}

}  // namespace

Network::Network(Device& device, uint64_t seed, size_t most_samples)
    : device_(device),
      labels_(device.Allocate(most_samples)),
      results_(device.Allocate(2 * most_samples)),
      means_(device.Allocate(2)) {
  std::mt19937_64 random(seed);
  std::vector<float> initial;
  for (size_t i = 0; i + 1 < kWidths.size(); ++i) {
    const Layer layer{
        .inputs = kWidths.at(i), .outputs = kWidths.at(i + 1), .offset = initial.size()};
    std::normal_distribution<float> weight(0, 1 / std::sqrt(static_cast<float>(layer.inputs)));
    for (size_t j = 0; j < layer.size(); ++j) initial.push_back(weight(random));
    layers_.push_back(layer);
  }
  parameters_ = device.Allocate(size());
  gradients_ = device.Allocate(size());
  device.Write(initial, parameters_.data());
  for (const size_t width : kWidths) {
    values_.push_back(device.Allocate(width * most_samples));
    slopes_.push_back(device.Allocate(width * most_samples));
  }
}

void Network::Score(std::span<const int64_t> points) {
  samples_ = points.size();
  std::vector<float> coordinates;
  std::vector<float> labels;
  for (const int64_t number : points) {
    for (const float coordinate : Point(number)) coordinates.push_back(coordinate);
    labels.push_back(static_cast<float>(number % kClasses));
  }
  device_.Write(coordinates, values_.front().data());
  device_.Write(labels, labels_.data());

  for (size_t i = 0; i < layers_.size(); ++i) {
    device_.Run(Forward{layers_[i], i + 1 < layers_.size(), parameters_.data(), values_[i].data(),
                        values_[i + 1].data()},
                samples_ * layers_[i].outputs);
  }
  device_.Run(CrossEntropy{samples_, kClasses, values_.back().data(), labels_.data(),
                           results_.data(), slopes_.back().data()},
              samples_);
  device_.Run(Mean{samples_, results_.data(), means_.data()}, means_.size());
}

void Network::Backward(const std::function<void(size_t layer)>& launched) {
  for (size_t i = layers_.size(); i-- > 0;) {
    const Layer& layer = layers_[i];
    const float* out_slopes = slopes_[i + 1].data();
    device_.Run(
        ParameterGradient{layer, samples_, values_[i].data(), out_slopes, gradients_.data()},
        layer.size());
    launched(i);
    if (i == 0) break;
    device_.Run(
        InputSlope{layer, parameters_.data(), values_[i].data(), out_slopes, slopes_[i].data()},
        samples_ * layer.inputs);
  }
}

}  // namespace spirals
