#include "remote/curl_library.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "core/internal/shared_library.h"

namespace convoy {
namespace {

// Version 7.87.0 is the first that signs S3's x-amz-content-sha256 header.
constexpr unsigned kOldestCurl = 0x075700;

struct LoadedCurl {
  CurlLibrary curl;
  std::string problem;  // It is empty if the library can be used.
};

LoadedCurl LoadCurl() {
  SharedLibrary library({"libcurl.so.4"}, CONVOY_CURL_LIBRARY_DIR);
  if (!library) return {.problem = "libcurl.so.4 was not found"};
  CurlLibrary curl;
#define CONVOY_FIND(name) library.Find("curl_" #name, curl.name);
  CONVOY_CURL_FUNCTIONS(CONVOY_FIND)
#undef CONVOY_FIND
  if (!library.missing().empty()) return {.problem = "this libcurl lacks " + library.missing()};
  if (curl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) return {.problem = "it failed to start"};
  const curl_version_info_data* const found = curl.version_info(CURLVERSION_NOW);
  if (found->version_num >= kOldestCurl) return {.curl = curl};
  return {.problem = absl::StrCat("this libcurl is version ", found->version)};
}

}  // namespace

absl::StatusOr<const CurlLibrary*> CurlLibrary::Get() {
  // It is never destroyed, since other threads may still use it while the process exits.
  static const LoadedCurl* const kLoaded = new LoadedCurl(LoadCurl());
  if (kLoaded->problem.empty()) return &kLoaded->curl;
  return absl::FailedPreconditionError(absl::StrCat(
      "URLs need libcurl 7.87 or later, but ", kLoaded->problem,
      ". Install Debian's libcurl4 or conda-forge's libcurl, or put one on LD_LIBRARY_PATH"));
}

}  // namespace convoy
