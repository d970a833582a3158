// Takes values out of S3's answers. Those use a small part of XML: elements without attributes,
// none inside another of its own name, and text with character references.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace convoy {

// Returns what lies between the tags of each element `name`, at any depth, as views of `xml`.
std::vector<absl::string_view> XmlElements(absl::string_view xml, absl::string_view name);

// Returns the text of the first element `name`, or an empty string if there is none.
std::string XmlText(absl::string_view xml, absl::string_view name);

}  // namespace convoy
