// Loads an optional library, such as CUDA or NCCL, at run time with dlopen.

#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

namespace convoy {

// A shared library that is loaded on construction and never unloaded. It converts to false if the
// library was not found.
class SharedLibrary {
 public:
  // Prefers any of `names` that the process has loaded already, for example through libtorch, since
  // two copies of NCCL in one process would not know of each other. Otherwise it searches the
  // loader's path, and then `folder`.
  SharedLibrary(const std::vector<std::string>& names, const std::string& folder) {
    for (const std::string& name : names) Try(name, RTLD_NOLOAD);
    for (const std::string& name : names) Try(name, 0);
    for (const std::string& name : names) {
      if (!folder.empty()) Try(std::string(folder).append("/").append(name), 0);
    }
  }

  explicit operator bool() const { return handle_ != nullptr; }

  template <typename Function>
  void Find(const char* symbol, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(handle_, symbol));
    if (function == nullptr && missing_.empty()) missing_ = symbol;
  }

  // Returns the first symbol that Find could not find, or an empty string if it found them all.
  const std::string& missing() const { return missing_; }

 private:
  void Try(const std::string& name, int flags) {
    if (handle_ == nullptr) handle_ = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL | flags);
  }

  void* handle_ = nullptr;
  std::string missing_;
};

}  // namespace convoy
