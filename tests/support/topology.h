// Makes hwloc see a host of the test's choice.
#pragma once

#include <cstdlib>
#include <string>

#include "absl/strings/str_format.h"
#include "tests/support/files.h"

namespace convoy::test {

struct HostShape {
  int sockets = 2;
  int nodes_in_socket = 1;
  int cores_in_node = 1;  // The host may have up to 32 cores.
  int gpus_in_node = 1;
  // Whether hwloc is to believe that this is the real host, and so to bind threads.
  bool is_this_host = false;
};

// While one lives, hwloc reads this host from a file, also in child processes. Cores, memory nodes
// and GPUs are numbered in order, and GPU n has the stand-in's bus id, 0000:0n:00.0.
class FakeHost {
 public:
  explicit FakeHost(const HostShape& shape) : shape_(shape) {
    std::string sockets;
    for (int socket = 0; socket < shape.sockets; ++socket) sockets += Socket(socket);
    WriteFile(
        folder_ / "host.xml",
        absl::StrFormat("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                        "<topology version=\"2.0\">\n%s</topology>\n",
                        Part("Machine", 0, 0, shape.sockets * shape.nodes_in_socket, sockets)));
    setenv("HWLOC_XMLFILE", (folder_ / "host.xml").c_str(), 1);
    setenv("HWLOC_THISSYSTEM", shape.is_this_host ? "1" : "0", 1);
  }
  FakeHost(const FakeHost&) = delete;
  FakeHost& operator=(const FakeHost&) = delete;
  ~FakeHost() {
    unsetenv("HWLOC_XMLFILE");
    unsetenv("HWLOC_THISSYSTEM");
  }

  static std::string BusId(int gpu) { return absl::StrFormat("0000:%02X:00.0", gpu); }

 private:
  static uint64_t Mask(int first, int count) { return ((uint64_t{1} << count) - 1) << first; }

  static std::string Object(const char* type, int index, uint64_t cores, uint64_t nodes,
                            const std::string& inside = "") {
    return absl::StrFormat(
        "<object type=\"%1$s\" os_index=\"%2$d\" cpuset=\"0x%3$08x\" complete_cpuset=\"0x%3$08x\" "
        "nodeset=\"0x%4$08x\" complete_nodeset=\"0x%4$08x\">\n%5$s</object>\n",
        type, index, cores, nodes, inside);
  }

  std::string Part(const char* type, int index, int first_node, int nodes,
                   const std::string& inside = "") const {
    return Object(type, index,
                  Mask(first_node * shape_.cores_in_node, nodes * shape_.cores_in_node),
                  Mask(first_node, nodes), inside);
  }

  std::string Node(int node) const {
    std::string inside = Part("NUMANode", node, node, 1);
    for (int i = 0; i < shape_.cores_in_node; ++i) {
      const int core = (node * shape_.cores_in_node) + i;
      inside += Object("PU", core, Mask(core, 1), Mask(node, 1));
    }
    for (int i = 0; i < shape_.gpus_in_node; ++i) {
      inside += absl::StrFormat(
          "<object type=\"PCIDev\" pci_busid=\"%s\" pci_type=\"0302 [10de:2330] [10de:16c1] "
          "a1\"/>\n",
          BusId((node * shape_.gpus_in_node) + i));
    }
    return inside;
  }

  std::string Socket(int socket) const {
    const int nodes = shape_.nodes_in_socket;
    std::string inside;
    for (int node = socket * nodes; node < (socket + 1) * nodes; ++node) {
      inside += nodes == 1 ? Node(node) : Part("Group", node, node, 1, Node(node));
    }
    return Part("Package", socket, socket * nodes, nodes, inside);
  }

  HostShape shape_;
  TempDirectory folder_;
};

}  // namespace convoy::test
