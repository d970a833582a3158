#include "adapters/torch/model/tied_names.h"

#include <cstdint>
#include <map>
#include <tuple>

namespace convoy {

std::vector<std::vector<std::string>> TiedNames(const NamedTensors& tensors) {
  using Numbers = std::vector<int64_t>;
  using Identity = std::tuple<const void*, int64_t, at::ScalarType, Numbers, Numbers>;
  std::map<Identity, size_t> group_of;
  std::vector<std::vector<std::string>> groups;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.has_storage()) continue;
    const Identity identity(tensor.storage().unsafeGetStorageImpl(), tensor.storage_offset(),
                            tensor.scalar_type(), tensor.sizes().vec(), tensor.strides().vec());
    const auto [place, is_new] = group_of.emplace(identity, groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(name);
  }
  std::erase_if(groups, [](const auto& group) { return group.size() < 2; });
  return groups;
}

}  // namespace convoy
