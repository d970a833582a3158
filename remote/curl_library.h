// libcurl's functions, looked up when the first URL is used. So no program links libcurl, whose
// thirty libraries would slow every start, and one that uses no URL runs without it.
#pragma once

#include <curl/curl.h>

#include "absl/status/statusor.h"

namespace convoy {

#define CONVOY_CURL_FUNCTIONS(F) \
  F(easy_cleanup)                \
  F(easy_getinfo)                \
  F(easy_init)                   \
  F(easy_setopt)                 \
  F(easy_strerror)               \
  F(global_init)                 \
  F(multi_add_handle)            \
  F(multi_cleanup)               \
  F(multi_info_read)             \
  F(multi_init)                  \
  F(multi_perform)               \
  F(multi_poll)                  \
  F(multi_remove_handle)         \
  F(slist_append)                \
  F(slist_free_all)              \
  F(version_info)

// Each member is the function whose name is "curl_" and the member's name.
struct CurlLibrary {
  // Loads and initializes the library, once for the process. Thread-safe.
  static absl::StatusOr<const CurlLibrary*> Get();

// NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration.
#define CONVOY_DECLARE(name) decltype(&::curl_##name) name = nullptr;
  CONVOY_CURL_FUNCTIONS(CONVOY_DECLARE)
#undef CONVOY_DECLARE
};

}  // namespace convoy
