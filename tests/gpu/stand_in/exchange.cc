#include "tests/gpu/stand_in/exchange.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <fstream>
#include <utility>

#include "core/internal/float16.h"
#include "tests/gpu/stand_in/machine.h"

namespace stand_in {
namespace {

using convoy::BFloat16;
using convoy::Float16;
using Kind = Call::Kind;

constexpr char kFiller = 0x42;  // Makes ordinary numbers, which no check for NaNs would catch.

// Calls visit(T()) with the C++ type of `type`.
auto Dispatch(ncclDataType_t type, const auto& visit) {
  if (type == ncclInt8) return visit(int8_t());
  if (type == ncclInt32) return visit(int32_t());
  if (type == ncclUint32) return visit(uint32_t());
  if (type == ncclInt64) return visit(int64_t());
  if (type == ncclUint64) return visit(uint64_t());
  if (type == ncclFloat16) return visit(Float16());
  if (type == ncclBfloat16) return visit(BFloat16());
  if (type == ncclFloat32) return visit(float());
  if (type == ncclFloat64) return visit(double());
  return visit(uint8_t());
}

template <typename T>
auto Load(const void* elements, size_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(elements) + (index * sizeof(T)), sizeof(T));
  if constexpr (std::is_class_v<T>) {
    return convoy::ToFloat(value);
  } else {
    return value;
  }
}

template <typename T>
void Store(void* elements, size_t index, auto number) {
  T value;
  if constexpr (std::is_same_v<T, Float16>) {
    value = convoy::ToFloat16(static_cast<float>(number));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    value = convoy::ToBFloat16(static_cast<float>(number));
  } else {
    value = static_cast<T>(number);
  }
  std::memcpy(static_cast<char*>(elements) + (index * sizeof(T)), &value, sizeof(T));
}

// NCCL's mean of floats multiplies before it adds, by 1/n in their own precision.
template <typename T>
void MultiplyFirst(const Call& call, int ranks, char* elements, size_t count) {
  if (std::is_integral_v<T> || (!call.factor && call.op != ncclAvg)) return;
  T rounded;
  Store<T>(&rounded, 0, call.factor.value_or(1.0 / ranks));
  const auto factor = Load<T>(&rounded, 0);
  for (size_t i = 0; i < count; ++i) Store<T>(elements, i, Load<T>(elements, i) * factor);
}

template <typename T>
void Reduce(const Call& call, const std::vector<const char*>& inputs, size_t first) {
  for (size_t i = 0; i < call.count; ++i) {
    Store<T>(call.receive, i, Load<T>(inputs.front(), first + i));
    for (size_t rank = 1; rank < inputs.size(); ++rank) {
      const auto a = Load<T>(call.receive, i);
      const auto b = Load<T>(inputs[rank], first + i);
      if (call.op == ncclMin || call.op == ncclMax) {
        Store<T>(call.receive, i, (call.op == ncclMin) == (a < b) ? a : b);
      } else {
        Store<T>(call.receive, i, call.op == ncclProd ? a * b : a + b);
      }
    }
    if constexpr (std::is_integral_v<T>) {
      const auto ranks = static_cast<T>(inputs.size());
      if (call.op == ncclAvg) Store<T>(call.receive, i, Load<T>(call.receive, i) / ranks);
    }
  }
}

}  // namespace

size_t SizeOf(ncclDataType_t type) {
  return Dispatch(type, [](auto element) { return sizeof(element); });
}

double ReadNumber(const void* element, ncclDataType_t type) {
  return Dispatch(type, [&]<typename T>(T) { return static_cast<double>(Load<T>(element, 0)); });
}

void Publish(const std::filesystem::path& path, const std::string& bytes) {
  const std::string unfinished = path.string() + ".part";
  std::ofstream(unfinished, std::ios::binary) << bytes;
  std::error_code ignored;  // A test that is over has removed the folder.
  std::filesystem::rename(unfinished, path, ignored);
}

std::string ReadPublished(const std::filesystem::path& path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

Exchange::Exchange(std::filesystem::path folder, int rank, int size, int sequence,
                   std::vector<Call> calls)
    : folder_(std::move(folder)),
      rank_(rank),
      size_(size),
      sequence_(sequence),
      calls_(std::move(calls)) {}

std::filesystem::path Exchange::PathOf(int rank, int sequence) const {
  return folder_ / (std::to_string(sequence) + "-from-" + std::to_string(rank));
}

std::string Exchange::Describe() const {
  constexpr std::array kNames = {"all-reduce", "reduce",    "reduce-scatter",
                                 "all-gather", "broadcast", "all-to-all"};
  std::string text;
  for (const Call& call : calls_) {
    text += std::string(kNames.at(static_cast<size_t>(call.kind))) + "(count " +
            std::to_string(call.count) + ", type " + std::to_string(call.type) + ", op " +
            (call.factor ? "weighted" : std::to_string(call.op)) + ", root " +
            std::to_string(call.root) + ") ";
  }
  return text;
}

size_t Exchange::SendBytes(const Call& call, int rank) const {
  if (call.kind == Kind::kBroadcast && rank != call.root) return 0;
  return call.count * SizeOf(call.type) *
         (call.kind == Kind::kReduceScatter || call.kind == Kind::kAllToAll ? size_ : 1);
}

size_t Exchange::ReceiveBytes(const Call& call) const {
  if (call.kind == Kind::kReduce && rank_ != call.root) return 0;
  return call.count * SizeOf(call.type) *
         (call.kind == Kind::kAllGather || call.kind == Kind::kAllToAll ? size_ : 1);
}

std::vector<Access> Exchange::Accesses() const {
  std::vector<Access> accesses;
  for (const Call& call : calls_) {
    const auto send = reinterpret_cast<uintptr_t>(call.send);
    const auto receive = reinterpret_cast<uintptr_t>(call.receive);
    const size_t own = call.count * SizeOf(call.type) * rank_;
    const bool in_place = send + (call.kind == Kind::kReduceScatter ? own : 0) ==
                          receive + (call.kind == Kind::kAllGather ? own : 0);
    if ((!in_place || call.kind == Kind::kAllToAll) && send < receive + ReceiveBytes(call) &&
        receive < send + SendBytes(call, rank_)) {
      Violation("overlap: the buffers of a call overlap, and not in place: " + Describe());
    }
    accesses.push_back({call.send, SendBytes(call, rank_), false});
    accesses.push_back({call.receive, ReceiveBytes(call), true});
  }
  return accesses;
}

size_t Exchange::BytesSent() const {
  size_t bytes = 0;
  for (const Call& call : calls_) bytes += SendBytes(call, rank_);
  return bytes;
}

void Exchange::Send(bool spoilt) const {
  std::string message = Describe() + '\n';
  for (const Call& call : calls_) {
    const size_t start = message.size();
    const size_t bytes = SendBytes(call, rank_);
    message.append(static_cast<const char*>(call.send), bytes);
    if (spoilt) message.replace(start, bytes, bytes, kFiller);
    Dispatch(call.type, [&]<typename T>(T) {
      MultiplyFirst<T>(call, size_, message.data() + start, bytes / sizeof(T));
    });
  }
  Publish(PathOf(rank_, sequence_), message);
}

bool Exchange::AllHaveSent() const {
  for (int rank = 0; rank < size_; ++rank) {
    if (!std::filesystem::exists(PathOf(rank, sequence_))) return false;
  }
  return true;
}

void Exchange::Receive() const {
  // All have sent this one, so all have received the one before.
  std::filesystem::remove(PathOf(rank_, sequence_ - 1));
  const std::string own = Describe();
  std::vector<std::string> messages(size_);
  std::vector<const char*> inputs(size_);
  for (int rank = 0; rank < size_; ++rank) {
    messages[rank] = ReadPublished(PathOf(rank, sequence_));
    const std::string theirs = messages[rank].substr(0, messages[rank].find('\n'));
    if (theirs != own) {
      Violation(("mismatch: rank " + std::to_string(rank_) + " calls " + own)
                    .append("where rank " + std::to_string(rank) + " calls " + theirs));
      Spoil();
      return;
    }
    inputs[rank] = messages[rank].data() + own.size() + 1;
  }
  for (const Call& call : calls_) {
    const size_t part = call.count * SizeOf(call.type);
    if (call.kind == Kind::kBroadcast) {
      std::memcpy(call.receive, inputs[call.root], part);
    } else if (call.kind == Kind::kAllGather || call.kind == Kind::kAllToAll) {
      const size_t from = call.kind == Kind::kAllToAll ? rank_ * part : 0;
      for (int rank = 0; rank < size_; ++rank) {
        const int place = call.swaps_parts && rank < 2 ? 1 - rank : rank;
        std::memcpy(static_cast<char*>(call.receive) + (place * part), inputs[rank] + from, part);
      }
    } else if (ReceiveBytes(call) > 0) {
      const size_t first = call.kind == Kind::kReduceScatter ? rank_ * call.count : 0;
      Dispatch(call.type, [&]<typename T>(T) { Reduce<T>(call, inputs, first); });
    }
    for (int rank = 0; rank < size_; ++rank) inputs[rank] += SendBytes(call, rank);
  }
}

void Exchange::Spoil() const {
  for (const Call& call : calls_) {
    if (ReceiveBytes(call) > 0) std::memset(call.receive, kFiller, ReceiveBytes(call));
  }
}

}  // namespace stand_in
