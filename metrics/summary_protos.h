// Converts histograms and images to and from protobuf messages, for event files and for the backlog
// in a checkpoint.
#pragma once

#include "convoy/monitored/summary.h"
#include "metrics/events.pb.h"

namespace convoy {

inline void ToProto(const Histogram& histogram, events::Histogram& out) {
  out.set_min(histogram.min);
  out.set_max(histogram.max);
  out.set_count(histogram.count);
  out.set_sum(histogram.sum);
  out.set_sum_of_squares(histogram.sum_of_squares);
  out.mutable_right_edges()->Add(histogram.right_edges.begin(), histogram.right_edges.end());
  out.mutable_counts()->Add(histogram.counts.begin(), histogram.counts.end());
}

inline Histogram FromProto(const events::Histogram& histogram) {
  return {.min = histogram.min(),
          .max = histogram.max(),
          .count = histogram.count(),
          .sum = histogram.sum(),
          .sum_of_squares = histogram.sum_of_squares(),
          .right_edges = {histogram.right_edges().begin(), histogram.right_edges().end()},
          .counts = {histogram.counts().begin(), histogram.counts().end()}};
}

inline void ToProto(const Image& image, events::Image& out) {
  out.set_height(image.height);
  out.set_width(image.width);
  out.set_channels(image.channels);
  out.set_png(image.png);
}

inline Image FromProto(const events::Image& image) {
  return {.height = image.height(),
          .width = image.width(),
          .channels = image.channels(),
          .png = image.png()};
}

}  // namespace convoy
