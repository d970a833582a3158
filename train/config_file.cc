#include "train/config_file.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/internal/printable.h"

namespace convoy::train {
namespace {

class FlagFile final : public CLI::ConfigTOML {
 public:
  explicit FlagFile(const CLI::App& app) : app_(app) {}

  std::vector<CLI::ConfigItem> from_config(std::istream& file) const override {
    std::string text(std::istreambuf_iterator<char>(file), {});
    if (text.find('\0') != std::string::npos) {
      throw CLI::ConfigError("The file of --config is not UTF-8 text. Save it as that");
    }
    if (absl::StrContains(text, "\u00A0")) {  // CLI11 would make it part of a value.
      throw CLI::ConfigError("The file of --config has a no-break space. Use a plain one");
    }
    std::ranges::replace(text, '\r', '\n');
    std::istringstream lines{std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"))};
    std::vector<CLI::ConfigItem> entries = CLI::ConfigTOML::from_config(lines);
    std::set<std::string> seen;
    for (CLI::ConfigItem& item : entries) {
      Match(item);
      if (seen.insert(item.name).second) continue;
      throw CLI::ConfigError(
          absl::StrCat("The file of --config has '", item.name, "' twice. Remove one"));
    }
    // So that --steps on the command line also wins over `epochs` in the file.
    std::erase_if(entries, [&](const CLI::ConfigItem& item) {
      return std::ranges::any_of(app_.get_option("--" + item.name)->get_excludes(),
                                 [](const CLI::Option* rival) { return rival->count() > 0; });
    });
    return entries;
  }

 private:
  // Gives the item the name of its flag, or throws.
  void Match(CLI::ConfigItem& item) const {
    if (!item.parents.empty()) {
      throw CLI::ConfigError(absl::StrCat("The file of --config has the section or dotted key '",
                                          Printable(item.parents.front()),
                                          "'. Write only lines such as lr = 0.001"));
    }
    const std::string key = item.name;
    std::ranges::replace(item.name, '_', '-');
    const CLI::Option* flag = app_.get_option_no_throw("--" + item.name);
    if (flag == nullptr || !flag->get_configurable()) {
      throw CLI::ConfigError(absl::StrCat("The file of --config has '", Printable(key),
                                          "', which is no flag. Write lines such as lr = 0.001"));
    }
    if (!absl::StartsWith(flag->get_type_name(), "TEXT")) {
      for (std::string& number : item.inputs) std::erase(number, '_');  // TOML allows 10_000.
    }
    // CLI11 would keep only the last, and so read "1,000" as 0.
    if (item.inputs.size() > 1 &&
        flag->get_multi_option_policy() != CLI::MultiOptionPolicy::TakeAll) {
      throw CLI::ConfigError(absl::StrCat("The file of --config has several values for '", key,
                                          "'. Give it once, with numbers such as 1000 or 0.5, and "
                                          "put a path in quotes"));
    }
  }

  const CLI::App& app_;
};

}  // namespace

void AddConfigFile(CLI::App& app) {
  app.set_config("--config", "", "A TOML file with any of these flags, as in lr = 0.001");
  app.config_formatter(std::make_shared<FlagFile>(app));
}

}  // namespace convoy::train
