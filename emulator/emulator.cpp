#include "emulator/emulator.h"

#include "emulator/loader/program.h"
#include "emulator/machine/poison.h"
#include "emulator/machine/run.h"
#include "emulator/machine/tensor_map.h"
#include "emulator/text.h"
#include "support/fork.h"

#include <kiln/error.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <new>
#include <vector>

namespace kiln::emulator {
namespace {

/// What the device shares with its modules, which may outlive it.
struct Context {
  Options options;
  Mutex mutex;
  Counters counters;

  void count(const Counters &launch) {
    const std::scoped_lock lock(mutex);
    counters.global += launch.global;
    for (const auto &[name, traffic] : launch.regions)
      counters.regions[name] += traffic;
    counters.mma_flops += launch.mma_flops;
    counters.instructions += launch.instructions;
    counters.launches += launch.launches;
  }
};

class EmulatedFunction final : public runtime::Function {
public:
  EmulatedFunction(std::shared_ptr<Context> context, std::shared_ptr<const Program> program,
                   std::string_view name, uint32_t shared_bytes)
      : context_(std::move(context)), program_(std::move(program)), kernel_(program_->kernel(name)),
        shared_bytes_(shared_bytes) {}

  void launch(const runtime::Launch &launch) override {
    if (launch.shared_bytes > shared_bytes_)
      throw Error(ErrorKind::device,
                  concat("cannot launch ", kernel_.name, ": it was loaded for ", shared_bytes_,
                         " bytes of dynamic shared memory, not ", launch.shared_bytes));
    std::vector<runtime::MemoryRegion> regions = program_->regions();
    regions.insert(regions.begin(), launch.regions.begin(), launch.regions.end());
    runtime::Launch with_variables = launch;
    with_variables.regions = regions;
    context_->count(run(kernel_, with_variables, context_->options));
  }

private:
  std::shared_ptr<Context> context_;
  std::shared_ptr<const Program> program_;
  const Kernel &kernel_;
  uint32_t shared_bytes_;
};

class EmulatedModule final : public runtime::Module {
public:
  EmulatedModule(std::shared_ptr<Context> context, std::string_view ptx)
      : context_(std::move(context)), program_(std::make_shared<const Program>(ptx)) {}

  std::unique_ptr<runtime::Function> function(std::string_view name,
                                              uint32_t shared_bytes) override {
    return std::make_unique<EmulatedFunction>(context_, program_, name, shared_bytes);
  }

private:
  std::shared_ptr<Context> context_;
  std::shared_ptr<const Program> program_;
};

constexpr std::align_val_t host_alignment{runtime::loan_alignment};

class HostLender final : public runtime::Lender {
public:
  void take_back(std::byte *memory, const runtime::LoanTerms & /*terms*/) noexcept override {
    ::operator delete(memory, host_alignment);
  }
};

class HostMemory final : public runtime::KeptMemory {
public:
  explicit HostMemory(runtime::Loan loan) : loan_(std::move(loan)) {}
  std::byte *data() const override { return loan_.get(); }

private:
  runtime::Loan loan_;
};

class EmulatedDevice final : public Emulator {
public:
  explicit EmulatedDevice(const Options &options)
      : properties_{.name = "emulator",
                    .compute_capability = 90,
                    .multiprocessors = options.multiprocessors,
                    .shared_bytes_per_block = max_shared_bytes,
                    .checks_regions = true} {
    context_->options = options;
  }

  const runtime::DeviceProperties &properties() const override { return properties_; }

  std::string assemble(std::string_view ptx) override { return std::string(ptx); }
  std::string image_kind() const override { return {}; }
  std::shared_ptr<runtime::Module> load(std::string_view image) override {
    return std::make_shared<EmulatedModule>(context_, image);
  }

  runtime::TensorMap encode(const runtime::TensorMapSpec &spec) override {
    return encode_tensor_map(spec);
  }

  runtime::FaultRecord &fault_record() override { return fault_record_; }

  void *allocate(size_t bytes) override {
    void *memory = ::operator new(bytes, host_alignment, std::nothrow);
    if (memory == nullptr)
      throw Error(ErrorKind::memory, concat("the host cannot allocate ", bytes, " bytes"));
    poison({static_cast<std::byte *>(memory), bytes});
    return memory;
  }
  void free(void *memory) noexcept override { ::operator delete(memory, host_alignment); }

  void copy_to_device(void *to, const void *from, size_t bytes) override {
    std::copy_n(static_cast<const std::byte *>(from), bytes, static_cast<std::byte *>(to));
  }
  void copy_to_host(void *to, const void *from, size_t bytes) override {
    copy_to_device(to, from, bytes);
  }
  void synchronize(runtime::StreamHandle /*stream*/) override {}

  bool is_capturing(runtime::StreamHandle /*stream*/) override { return false; }
  void zero(void *memory, size_t bytes, runtime::StreamHandle /*stream*/) override {
    std::memset(memory, 0, bytes);
  }

  runtime::Scratch scratch(runtime::StreamHandle stream) override {
    const std::shared_ptr<void> memory = allocate_shared(runtime::Scratch::bytes);
    zero(memory.get(), runtime::Scratch::zeroed_bytes, stream);
    return {static_cast<std::byte *>(memory.get()), memory};
  }
  runtime::Loan borrow(size_t bytes, runtime::StreamHandle /*stream*/) override {
    return {static_cast<std::byte *>(allocate(bytes)), {lender_}};
  }
  std::shared_ptr<runtime::KeptMemory> keep(size_t bytes, runtime::StreamHandle stream) override {
    return std::make_shared<HostMemory>(borrow(bytes, stream));
  }

  Counters counters() const override {
    const std::scoped_lock lock(context_->mutex);
    return context_->counters;
  }
  void reset_counters() override {
    const std::scoped_lock lock(context_->mutex);
    context_->counters = {};
  }

private:
  runtime::DeviceProperties properties_;
  std::shared_ptr<HostLender> lender_ = std::make_shared<HostLender>();
  runtime::FaultRecord &fault_record_ = runtime::make_host_fault_record();
  std::shared_ptr<Context> context_ = std::make_shared<Context>();
};

} // namespace

std::unique_ptr<Emulator> make_emulator(const Options &options) {
  if (options.multiprocessors < 1 || options.threads < 0)
    throw Error(ErrorKind::argument,
                concat("an emulator needs at least 1 multiprocessor and 0 or more threads, not ",
                       options.multiprocessors, " and ", options.threads));
  return std::make_unique<EmulatedDevice>(options);
}

} // namespace kiln::emulator
