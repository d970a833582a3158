#include "launch/hosts.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/descriptor.h"
#include "core/environment.h"
#include "core/errors.h"
#include "core/macros.h"
#include "core/this_host.h"

namespace convoy {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kLargestHostfile = 4 << 20;
constexpr size_t kLongestName = 1024;

absl::Status Invalid(absl::string_view text, absl::string_view problem) {
  return absl::InvalidArgumentError(
      absl::StrCat("'", absl::CHexEscape(text.substr(0, 60)), "' ", problem, "."));
}

absl::Status TooMany() {
  return absl::InvalidArgumentError(absl::StrCat("A job has at most ", kMostRanks, " slots."));
}

absl::StatusOr<int> ParseCount(absl::string_view text) {
  int count = 0;
  if (absl::SimpleAtoi(text, &count) && count >= 1 && count <= kMostRanks) return count;
  return Invalid(text, absl::StrCat("is no number of slots from 1 to ", kMostRanks));
}

// Perhaps with a user before it. One that began with '-' would be a flag to ssh.
bool IsHostName(absl::string_view name) {
  return !name.empty() && absl::ascii_isalnum(name.front()) &&
         name.find_first_not_of("0123456789") != absl::string_view::npos &&
         std::ranges::all_of(name, [](char c) {
           return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_' || c == '@';
         });
}

absl::Status Expand(const std::string& pattern, Names& names) {
  const size_t open = pattern.find('[');
  const size_t close = pattern.find(']', open);
  if (close == std::string::npos || pattern.size() > kLongestName) {
    if (!IsHostName(pattern) || pattern.size() > kLongestName) {
      return Invalid(pattern, "is no host name or IPv4 address");
    }
    names.push_back(pattern);
    return names.size() > kMostRanks ? TooMany() : absl::OkStatus();
  }
  const std::string ranges = pattern.substr(open + 1, close - open - 1);
  for (const absl::string_view range : absl::StrSplit(ranges, ',')) {
    const std::vector<absl::string_view> ends = absl::StrSplit(range, '-');
    uint32_t first = 0;
    uint32_t last = 0;
    if (ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &first) ||
        !absl::SimpleAtoi(ends.back(), &last) || first > last) {
      return Invalid(range, "is no range of numbers, such as 01-16");
    }
    for (uint64_t number = first; number <= last; ++number) {
      CONVOY_RETURN_IF_ERROR(
          Expand(absl::StrFormat("%s%0*d%s", pattern.substr(0, open), ends.front().size(), number,
                                 pattern.substr(close + 1)),
                 names));
    }
  }
  return absl::OkStatus();
}

// At the commas and blanks outside brackets.
Names SplitItems(absl::string_view text) {
  Names items(1);
  bool in_brackets = false;
  for (const char c : text) {
    if (c == '[' || c == ']') in_brackets = c == '[';
    if (in_brackets || (c != ',' && !absl::ascii_isspace(c))) {
      items.back() += c;
    } else {
      items.emplace_back();
    }
  }
  std::erase(items, "");
  return items;
}

absl::Status AddItem(const std::string& item, int slots, HostList& hosts) {
  const size_t colon = item.find(':');
  if (colon != std::string::npos) {
    CONVOY_ASSIGN_OR_RETURN(slots, ParseCount(item.substr(colon + 1)));
  }
  Names names;
  CONVOY_RETURN_IF_ERROR(Expand(item.substr(0, colon), names));
  for (std::string& name : names) {
    const auto known = std::ranges::find_if(
        hosts, [&](const Host& host) { return absl::EqualsIgnoreCase(host.name, name); });
    if (known == hosts.end()) {
      hosts.push_back({std::move(name), slots});
    } else {
      known->slots = std::max(known->slots, 1) + std::max(slots, 1);
    }
  }
  return CountSlots(hosts) > kMostRanks ? TooMany() : absl::OkStatus();
}

absl::Status AddLine(absl::string_view line, HostList& hosts) {
  Names words;
  for (const std::string& word : SplitItems(line)) {
    const bool continues = !words.empty() && (word.front() == '=' || words.back().back() == '=');
    (continues ? words.back() : words.emplace_back()) += word;
  }
  Names items;
  int slots = 0;
  int most_slots = 0;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    const std::string key = absl::AsciiStrToLower(word.substr(0, equals));
    if (items.empty() || (equals == std::string::npos && !absl::SimpleAtoi(word, &slots))) {
      items.push_back(word);
    } else if (equals == std::string::npos || key == "slots" || key == "cpu" || key == "count") {
      CONVOY_ASSIGN_OR_RETURN(slots, ParseCount(word.substr(equals + 1)));
    } else if (key == "max_slots" || key == "max-slots") {
      CONVOY_ASSIGN_OR_RETURN(most_slots, ParseCount(word.substr(equals + 1)));
    } else {
      return Invalid(word, "is unknown. Write a host, and perhaps slots=N");
    }
  }
  for (const std::string& item : items) {
    CONVOY_RETURN_IF_ERROR(AddItem(item, slots > 0 ? slots : most_slots, hosts));
  }
  return absl::OkStatus();
}

// With a stream, since it may be a pipe, as from <(scontrol show hostnames).
absl::StatusOr<HostList> ReadHostfile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kLargestHostfile + 1, '\0');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!file.eof()) {
    return absl::InvalidArgumentError(absl::StrCat("Cannot read the hostfile ", path, ": ",
                                                   file ? "it is over 4 MiB" : SystemReason()));
  }
  text.resize(file.gcount());
  return ParseHostfile(text, path);
}

absl::StatusOr<HostList> FindUnordered(const std::string& list, const std::string& hostfile) {
  if (!list.empty()) return ParseHostList(list);
  if (!hostfile.empty()) return ReadHostfile(hostfile);
  const auto nodes = FromEnvironment("SLURM_JOB_NODELIST");
  if (!nodes) return HostList{{"localhost"}};
  return ParseSlurmAllocation(*nodes, FromEnvironment("SLURM_TASKS_PER_NODE").value_or(""));
}

std::string WithoutUser(const std::string& name) { return name.substr(name.find('@') + 1); }

absl::string_view WithoutDomain(absl::string_view name) { return name.substr(0, name.find('.')); }

bool IsLoopback(const std::string& name) {
  in_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1
             ? ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
             : absl::EqualsIgnoreCase(WithoutDomain(name), "localhost");
}

bool IsOwnAddress(const std::string& text) {
  in_addr address{};
  ifaddrs* interfaces = nullptr;
  if (inet_pton(AF_INET, text.c_str(), &address) != 1 || getifaddrs(&interfaces) != 0) return false;
  bool own = false;
  for (const ifaddrs* at = interfaces; at != nullptr; at = at->ifa_next) {
    own |= at->ifa_addr != nullptr && at->ifa_addr->sa_family == AF_INET &&
           reinterpret_cast<const sockaddr_in*>(at->ifa_addr)->sin_addr.s_addr == address.s_addr;
  }
  freeifaddrs(interfaces);
  return own;
}

}  // namespace

absl::StatusOr<HostList> ParseHostList(absl::string_view text) {
  HostList hosts;
  for (const std::string& item : SplitItems(text)) CONVOY_RETURN_IF_ERROR(AddItem(item, 0, hosts));
  if (hosts.empty()) return Invalid(text, "names no host");
  return hosts;
}

absl::StatusOr<HostList> ParseHostfile(absl::string_view text, absl::string_view source) {
  if (absl::StrContains(text, '\0')) {
    return absl::InvalidArgumentError(
        absl::StrCat(source, " is UTF-16, or no text at all. Save it as UTF-8."));
  }
  const std::string plain = absl::StrReplaceAll(
      text, {{"\xEF\xBB\xBF", ""}, {"\xC2\xA0", " "}, {"\r\n", "\n"}, {"\r", "\n"}, {"\x1A", ""}});
  HostList hosts;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(plain, '\n')) {
    ++number;
    CONVOY_RETURN_IF_ERROR(Prefix(absl::StrCat(source, ", line ", number, ": "),
                                  AddLine(line.substr(0, line.find('#')), hosts)));
  }
  if (hosts.empty()) return absl::InvalidArgumentError(absl::StrCat(source, " names no host."));
  return hosts;
}

absl::StatusOr<HostList> ParseSlurmAllocation(absl::string_view nodes, absl::string_view tasks) {
  CONVOY_ASSIGN_OR_RETURN(HostList hosts, ParseHostList(nodes));
  auto host = hosts.begin();
  for (const absl::string_view group : absl::StrSplit(tasks, ',', absl::SkipEmpty())) {
    const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(group, "(x");
    CONVOY_ASSIGN_OR_RETURN(const int slots, ParseCount(parts.first));
    CONVOY_ASSIGN_OR_RETURN(
        int repeats, ParseCount(parts.second.empty() ? "1" : absl::StripSuffix(parts.second, ")")));
    for (; repeats > 0 && host != hosts.end(); --repeats) (host++)->slots = slots;
  }
  return hosts;
}

absl::StatusOr<HostList> FindHosts(const std::string& list, const std::string& hostfile) {
  CONVOY_ASSIGN_OR_RETURN(const HostList found, FindUnordered(list, hostfile));
  HostList hosts;
  for (const Host& host : found) {
    if (!IsThisHost(host.name)) continue;
    if (hosts.empty()) {
      // mpirun would try ssh for most other ways to write it.
      hosts.push_back(IsLoopback(WithoutUser(host.name)) ? Host{"localhost", host.slots} : host);
    } else {  // Under another of its names.
      hosts.front().slots = CountSlots({hosts.front(), host});
    }
  }
  std::ranges::copy_if(found, std::back_inserter(hosts),
                       [](const Host& host) { return !IsThisHost(host.name); });
  return hosts;
}

bool IsThisHost(const std::string& name) {
  const std::string bare = WithoutUser(name);
  return IsLoopback(bare) || IsOwnAddress(bare) ||
         absl::EqualsIgnoreCase(WithoutDomain(bare), WithoutDomain(HostName()));
}

bool IsOnlyThisHost(const HostList& hosts) {
  return hosts.size() == 1 && IsThisHost(hosts.front().name);
}

int CountSlots(const HostList& hosts) {
  int slots = 0;
  for (const Host& host : hosts) slots += std::max(host.slots, 1);
  return slots;
}

HostList Place(const HostList& hosts, int ranks) {
  HostList placement = hosts;
  for (Host& host : placement) {
    host.slots = std::min(std::max(host.slots, 1), ranks);
    ranks -= host.slots;
  }
  for (int extra = 0; extra < ranks; ++extra) ++placement[extra % placement.size()].slots;
  std::erase_if(placement, [](const Host& host) { return host.slots == 0; });
  return placement;
}

std::vector<std::string> HostsByRank(const HostList& placement) {
  Names names;
  for (const Host& host : placement) names.insert(names.end(), host.slots, host.name);
  return names;
}

std::string ToString(const HostList& hosts) {
  return absl::StrJoin(hosts, ",", [](std::string* text, const Host& host) {
    absl::StrAppend(text, host.name, ":", std::max(host.slots, 1));
  });
}

}  // namespace convoy
