#include "tests/support/stored_runs.h"

#include <span>
#include <vector>

#include "absl/strings/match.h"
#include "convoy/checkpoint/tensor_source.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

template <typename T>
std::vector<T> ElementsOf(TensorSource& source, const std::string& name) {
  std::vector<T> elements(source.contents().tensors.at(name).bytes() / sizeof(T));
  EXPECT_OK(source.Read(name, std::as_writable_bytes(std::span(elements))));
  return elements;
}

}  // namespace

void CopyStoredRun(const std::string& name, const std::filesystem::path& run_dir,
                   const std::function<void(const std::filesystem::path&)>& write) {
  const std::filesystem::path sample = std::filesystem::path(CONVOY_STORED_RUNS) / name;
  if (!std::filesystem::exists(sample)) {
    write(sample);
    ADD_FAILURE() << sample << " was not there, and has been written.";
  }
  std::filesystem::copy(sample, run_dir, std::filesystem::copy_options::recursive);
}

void ExpectSameState(const std::filesystem::path& actual, const std::filesystem::path& expected,
                     const std::string& unlike) {
  using ::testing::Pointwise;
  const auto a = OpenTensorSource(actual).value();
  const auto b = OpenTensorSource(expected).value();
  EXPECT_EQ(a->contents().step, b->contents().step);
  ASSERT_EQ(a->contents().tensors, b->contents().tensors);
  for (const auto& [name, spec] : a->contents().tensors) {
    if (!unlike.empty() && absl::StrContains(name, unlike)) continue;
    SCOPED_TRACE(name);
    if (spec.dtype == DType::kF32) {
      EXPECT_THAT(ElementsOf<float>(*a, name),
                  Pointwise(::testing::FloatNear(1e-4F), ElementsOf<float>(*b, name)));
    } else if (spec.dtype == DType::kF64) {
      EXPECT_THAT(ElementsOf<double>(*a, name),
                  Pointwise(::testing::DoubleNear(1e-4), ElementsOf<double>(*b, name)));
    } else {
      EXPECT_EQ(ElementsOf<char>(*a, name), ElementsOf<char>(*b, name));
    }
  }
}

}  // namespace convoy::test
