#include "collectives/groups/memory_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/groups/messages.pb.h"

namespace convoy {

GroupConnector::Offer CreateMemoryFile(size_t bytes) {
  const int file = memfd_create("convoy-sub-group", MFD_CLOEXEC);
  if (file < 0) return {};
  std::shared_ptr<void> validity(nullptr, [file](void* /*nothing*/) { close(file); });
  struct stat info{};
  if (ftruncate(file, static_cast<off_t>(bytes)) != 0 || fstat(file, &info) != 0) return {};
  wire::MemoryTicket ticket;
  ticket.set_process(getpid());
  ticket.set_file(file);
  ticket.set_device(info.st_dev);
  ticket.set_inode(info.st_ino);
  return {.ticket = ticket.SerializeAsString(), .validity = std::move(validity)};
}

std::shared_ptr<std::byte> MapMemoryFile(const std::string& ticket, size_t bytes) {
  wire::MemoryTicket place;
  if (ticket.empty() || !place.ParseFromString(ticket)) return nullptr;
  const std::string path = absl::StrCat("/proc/", place.process(), "/fd/", place.file());
  // In another namespace the number means another process, whose files must not even be opened.
  const auto is_offered = [&](const struct stat& info) {
    return info.st_dev == place.device() && info.st_ino == place.inode() &&
           std::cmp_equal(info.st_size, bytes);
  };
  struct stat info{};
  if (stat(path.c_str(), &info) != 0 || !is_offered(info)) return nullptr;
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  void* memory = fstat(file, &info) == 0 && is_offered(info)
                     ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  close(file);
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(memory), [bytes](std::byte* start) { munmap(start, bytes); }};
}

}  // namespace convoy
