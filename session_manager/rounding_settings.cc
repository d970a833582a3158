#include "session_manager/rounding_settings.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "collectives/nccl.h"
#include "convoy/session_manager/scaffold.h"
#include "core/environment.h"
#include "session_manager/internals.h"

namespace convoy {
namespace {

constexpr auto kNcclRoundingVariables = std::to_array<const char*>(
    {// These choose the algorithm, or hand the choice to something else.
     "NCCL_ALGO", "NCCL_PROTO", "NCCL_NVLS_ENABLE", "NCCL_COLLNET_ENABLE", "NCCL_PAT_ENABLE",
     "NCCL_TUNER_PLUGIN", "NCCL_CONF_FILE",
     // These decide how a buffer is cut into chunks, each of which is added in an order of its own.
     "NCCL_BUFFSIZE", "NCCL_NTHREADS", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS", "NCCL_MIN_CTAS",
     "NCCL_MAX_CTAS",
     // These shape the rings and trees.
     "NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE", "NCCL_NET",
     "NCCL_CROSS_NIC", "NCCL_MNNVL_ENABLE", "NCCL_TOPO_FILE", "NCCL_GRAPH_FILE"});

}  // namespace

std::map<std::string, std::string> RoundingSettings(Scaffold& scaffold) {
  std::map<std::string, std::string> settings = SettingsOf(scaffold);
  if (!scaffold.job().gpu()) return settings;
  if (const auto version = NcclVersion(); version.ok()) {
    settings["version of NCCL"] = NcclVersionName(*version);
  }
  for (const char* name : kNcclRoundingVariables) {
    settings[absl::StrCat("variable ", name)] = FromEnvironment(name).value_or("unset");
  }
  return settings;
}

}  // namespace convoy
