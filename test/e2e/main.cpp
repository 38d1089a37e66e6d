#include "harness.h"

#include <cstdlib>
#include <filesystem>
#include <iostream>

namespace {

/// A fault that a test leaves unreported would be thrown in the next one.
class ExpectNoFault : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo &) override {
    try {
      kiln::check();
    } catch (const kiln::Error &error) {
      ADD_FAILURE() << error.what();
    }
  }
};

} // namespace

/// Starts from an empty disk cache, unless the process that started this one gave it one.
int main(int argc, char **argv) {
  testing::InitGoogleMock(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new ExpectNoFault);
  if (std::getenv("KILN_E2E_HAS_CACHE"))
    return RUN_ALL_TESTS();

  std::string cache = std::filesystem::temp_directory_path() / "kiln-e2e-XXXXXX";
  if (!mkdtemp(cache.data())) {
    std::cerr << "cannot create " << cache << '\n';
    return 1;
  }
  setenv("KILN_CACHE_DIR", cache.c_str(), /*overwrite=*/1);
  setenv("KILN_E2E_HAS_CACHE", "1", /*overwrite=*/1);
  std::cout << "Device: " << kiln::test::device().name() << ", target "
            << kiln::test::device().target() << '\n';
  const int status = RUN_ALL_TESTS();
  std::filesystem::remove_all(cache);
  return status;
}
