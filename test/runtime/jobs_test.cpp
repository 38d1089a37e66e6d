// Compiles that run beside each other or behind the host's back, against the mock driver.

#include "child.h"
#include "fake_compiler.h"

#include "runtime/jobs.h"
#include "runtime/kernel_state.h"

#include <kiln/stats.h>

#include <latch>
#include <thread>

namespace kiln::test {
namespace {

using namespace std::chrono_literals;
using Jobs = WithEmptyCache;

std::string assemblies(int count) {
  std::string lines;
  while (count-- > 0)
    lines += "assembling with --gpu-name=sm_90a\n";
  return lines;
}

void expect_right(const Kernel &kernel, const Example &example) {
  kernel.launch(example.bindings());
  EXPECT_EQ(example.out.floats(), example.expected());
}

void expect_interrupted(const Kernel &kernel, const Example &example) {
  runtime::set_interrupt_check([] { return 1; });
  EXPECT_THAT([&] { kernel.launch(example.bindings()); },
              ThrowsError(ErrorKind::compile, "interrupted"));
  runtime::set_interrupt_check([] { return 0; });
}

TEST_F(Jobs, TheKernelsOfOneCallAssembleInParallel) {
  const Child child([] {
    const Example example(Device::cuda());
    const Tensor out = example.out.tensor();
    const std::vector kernels{example_kernel("paired_a"), example_kernel("paired_b")};
    runtime::compile_together(kernels, runtime::Place({&out}).gpu());
    EXPECT_EQ(stats().compiles, 2);
    std::cerr << "launching\n";
    for (const Kernel &kernel : kernels)
      expect_right(kernel, example);
  });
  EXPECT_EQ(child.finish(), assemblies(2) + "launching\n");
}

TEST_F(Jobs, ACompileIsCountedOnlyWhenACallWantsIt) {
  const Child child([] {
    runtime::start_job([] { example_kernel("ahead").compile(); }).get();
    EXPECT_EQ(stats().compiles + stats().memory_hits, 0);
    example_kernel("ahead").compile();
    EXPECT_EQ(stats().compiles, 1);
    EXPECT_EQ(stats().memory_hits, 0);
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Jobs, AnInterruptedCompileServesTheNextCall) {
  const Child child([] {
    std::latch interrupted(1);
    std::atomic<int> begun = 0;
    before_compile = [&](auto &) {
      ++begun;
      interrupted.wait();
    };
    const Example example(Device::cuda());
    expect_interrupted(example_kernel(), example);
    interrupted.count_down();
    expect_right(example_kernel(), example);
    EXPECT_EQ(begun, 1);
    EXPECT_EQ(stats().compiles, 1);
  });
  EXPECT_EQ(child.finish(), assemblies(1));
}

TEST_F(Jobs, AnInterruptedAssemblyServesTheNextCall) {
  const Child child([] {
    const Example example(Device::cuda());
    const Kernel first = example_kernel("paired_a");
    first.compile();
    expect_interrupted(first, example);
    expect_right(example_kernel("paired_b"), example);
    expect_right(first, example);
  });
  EXPECT_EQ(child.finish(), assemblies(2));
}

TEST_F(Jobs, OnlyTheMainThreadIsInterruptedAndNeverUnderALock) {
  const Child child([] {
    before_compile = [](auto &) {
      std::this_thread::sleep_for(3 * runtime::time_between_interrupt_checks);
    };
    runtime::set_interrupt_check([] { return 1; });
    std::thread([] { example_kernel("other").compile(); }).join();
    Mutex mutex;
    const std::scoped_lock lock(mutex);
    example_kernel("locked").compile();
    EXPECT_EQ(stats().compiles, 2);
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Jobs, ExitWaitsForThemBeforeItDestroysAnyStatic) {
  const Child child([] {
    static std::latch begun(1);
    runtime::start_job([] {
      std::atexit([] { std::fputs("destroyed\n", stderr); });
      begun.count_down();
      while (!runtime::is_exiting())
        std::this_thread::yield();
      std::this_thread::sleep_for(20ms);
      std::fputs("finished\n", stderr);
    });
    begun.wait();
    std::exit(0);
  });
  EXPECT_EQ(child.finish(), "finished\ndestroyed\n");
}

TEST_F(Jobs, AForkedChildWaitsForNoneOfItsParents) {
  const Child child([] {
    std::latch forked(1);
    auto job = runtime::start_job([&] {
      forked.wait();
      example_kernel("late").compile();
    });
    const Child grandchild([] {
      expect_right(example_kernel("late"), Example(Device::emulator()));
      alarm(30); // This is sooner than exit would give up.
      // This runs after that wait, and before LeakSanitizer would miss the parent's thread.
      std::atexit([] { _exit(testing::Test::HasFailure()); });
      std::exit(0);
    });
    EXPECT_EQ(grandchild.finish(), "");
    forked.count_down();
    job.get();
  });
  EXPECT_EQ(child.finish(), "");
}

} // namespace
} // namespace kiln::test
