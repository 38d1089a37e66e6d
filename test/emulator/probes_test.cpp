// The emulator against an H100: probes/h100.tar.xz holds what each probe gave there.

#include "emulator/emulator.h"
#include "test/emulator/probes/probe.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <map>
#include <sstream>

namespace kiln::emulator::test {
namespace {

std::map<std::string, std::string> read_records() {
  std::map<std::string, std::string> records;
  std::istringstream lines(read_file(KILN_H100_FOLDER "/outputs.txt"));
  for (std::string name, record; std::getline(lines, name, '\t') && std::getline(lines, record);)
    records[name] = record;
  return records;
}

void expect_close(const std::vector<uint32_t> &output, const std::string &record,
                  Tolerance tolerance) {
  std::istringstream words(record);
  for (size_t i = 0; i < output.size(); ++i) {
    uint32_t word = 0;
    ASSERT_TRUE(words >> std::hex >> word);
    const double recorded = std::bit_cast<float>(word);
    if (std::isfinite(recorded))
      ASSERT_NEAR(std::bit_cast<float>(output[i]), recorded,
                  std::abs(recorded) * tolerance.relative + tolerance.absolute)
          << "word " << i;
    else
      ASSERT_EQ(output[i], word) << "word " << i;
  }
}

void expect_agreement(const std::vector<Probe> &probes, const Options &options) {
  const std::map<std::string, std::string> records = read_records();
  const auto device = make_emulator(options);
  ProbeRunner runner(*device, read_file(KILN_H100_FOLDER "/kernels.ptx"));
  for (const Probe &probe : probes) {
    SCOPED_TRACE(probe.name);
    std::vector<uint32_t> output;
    EXPECT_NO_THROW(output = runner.run(probe));
    const auto record = records.find(probe.name);
    if (record == records.end())
      ADD_FAILURE() << "not on record; docs/internals/emulator.md says how to record the probes";
    else if (probe.tolerance)
      expect_close(output, record->second, *probe.tolerance);
    else
      EXPECT_EQ(record_of(probe, output), record->second);
  }
}

TEST(AgreesWithH100, OnMatrixAndCopyInstructions) {
  for (const Completion completion : {Completion::early, Completion::late})
    expect_agreement(kernel_probes(), {.completion = completion});
}

TEST(AgreesWithH100, OnScalarInstructions) { expect_agreement(scalar_probes(), {.threads = 1}); }

} // namespace
} // namespace kiln::emulator::test
