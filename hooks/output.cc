#include "hooks/output.h"

#include <nlohmann/json.hpp>

#include <span>

#include "core/macros.h"

namespace convoy {

absl::Status MakeDirectories(FileSystem& files, const std::filesystem::path& directory) {
  std::filesystem::path so_far;
  for (const std::filesystem::path& part : directory) {
    CONVOY_RETURN_IF_ERROR(files.MakeDirectory(so_far /= part));
  }
  return absl::OkStatus();
}

absl::Status ReplaceFile(FileSystem& files, const std::filesystem::path& path,
                         const std::string& contents) {
  CONVOY_RETURN_IF_ERROR(MakeDirectories(files, path.parent_path()));
  const std::filesystem::path staged = path.string() + ".tmp";
  CONVOY_ASSIGN_OR_RETURN(const auto file, files.Create(staged));
  CONVOY_RETURN_IF_ERROR(file->Append(std::as_bytes(std::span(contents))));
  CONVOY_RETURN_IF_ERROR(file->Sync());
  CONVOY_RETURN_IF_ERROR(files.Rename(staged, path));
  return files.SyncDirectory(path.parent_path() / ".");
}

std::string JsonString(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::set<std::string> JsonKeys(const std::string& text) {
  const auto object = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  std::set<std::string> keys;
  if (!object.is_object()) return keys;
  for (const auto& item : object.items()) keys.insert(item.key());
  return keys;
}

std::string JsonNumber(double number) { return nlohmann::json(number).dump(); }

}  // namespace convoy
