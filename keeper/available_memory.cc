#include "keeper/internal/available_memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace convoy {
namespace {

constexpr uint64_t kUnlimited = std::numeric_limits<uint64_t>::max();
constexpr uint64_t kKibibyte = 1024;

// Where one version of control groups keeps the figures of a group's memory.
struct CgroupFiles {
  const char* mount;
  std::vector<const char*> limits;
  const char* usage;
  std::vector<const char*> page_cache;  // Keys of memory.stat.
};

// Returns the number after the word `key`, or the file's first word if the key is empty.
std::optional<uint64_t> NumberIn(const std::filesystem::path& path, const std::string& key = "") {
  std::ifstream file(path);
  std::string word;
  while (!key.empty() && file >> word && word != key) {
  }
  uint64_t number = 0;
  return file >> word && absl::SimpleAtoi(word, &number) ? std::optional(number) : std::nullopt;
}

uint64_t Remainder(uint64_t whole, uint64_t part) { return whole - std::min(whole, part); }

uint64_t AvailableInGroup(const std::filesystem::path& group, const CgroupFiles& files) {
  uint64_t limit = kUnlimited;
  for (const char* name : files.limits) {
    limit = std::min(limit, NumberIn(group / name).value_or(kUnlimited));
  }
  // Version 1 writes "no limit" as a number just below 2^63.
  if (limit > kUnlimited / 4) return kUnlimited;
  uint64_t used = NumberIn(group / files.usage).value_or(0);
  for (const char* key : files.page_cache) {
    used = Remainder(used, NumberIn(group / "memory.stat", key).value_or(0));
  }
  return Remainder(limit, used);
}

// In a container the mount's root may be the process's own group, so the root counts too.
uint64_t AvailableInGroups(const std::filesystem::path& root, const std::filesystem::path& own,
                           const CgroupFiles& files) {
  std::filesystem::path group = root / files.mount;
  uint64_t available = AvailableInGroup(group, files);
  for (const std::filesystem::path& part : own.relative_path()) {
    group /= part;
    available = std::min(available, AvailableInGroup(group, files));
  }
  return available;
}

}  // namespace

uint64_t AvailableMemory(const std::filesystem::path& root) {
  const CgroupFiles version1 = {"sys/fs/cgroup/memory",
                                {"memory.limit_in_bytes"},
                                "memory.usage_in_bytes",
                                {"total_active_file", "total_inactive_file"}};
  const CgroupFiles version2 = {"sys/fs/cgroup",
                                {"memory.max", "memory.high"},
                                "memory.current",
                                {"active_file", "inactive_file"}};
  const std::optional<uint64_t> on_host = NumberIn(root / "proc/meminfo", "MemAvailable:");
  uint64_t available = on_host ? *on_host * kKibibyte : kUnlimited;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // A line has a hierarchy's number, its controllers, and the process's group in it.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    available = std::min(
        available, AvailableInGroups(root, fields[2], fields[1].empty() ? version2 : version1));
  }
  return available;
}

uint64_t AvailableAddressSpace() {
  uint64_t available = kUnlimited;
  for (const auto& [resource, key] : {std::pair(RLIMIT_AS, "VmSize:"), {RLIMIT_DATA, "VmData:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    const uint64_t used = NumberIn("/proc/self/status", key).value_or(0) * kKibibyte;
    available = std::min(available, Remainder(limit.rlim_cur, used));
  }
  return available;
}

}  // namespace convoy
