// The memory and disk caches. Kiln runs only in child processes here, so each starts afresh.

#include "child.h"
#include "fake_compiler.h"
#include "heap_allocations.h"

#include "runtime/kernel_state.h"

#include <kiln/cache.h>
#include <kiln/stats.h>

#include <csignal>
#include <dlfcn.h>
#include <fstream>
#include <latch>
#include <sys/resource.h>
#include <sys/stat.h>
#include <thread>

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using testing::AnyOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;

const std::string compiled = "2 compiles, 0 disk hits\n";
const std::string from_disk = "0 compiles, 2 disk hits\n";

/// Runs two kernels and checks their results.
void run_examples() {
  for (const char *name : {"first", "second"}) {
    Example example(Device::emulator());
    example_kernel(name).launch(example.bindings());
    EXPECT_EQ(example.out.floats(), example.expected());
  }
  std::cerr << stats().compiles << " compiles, " << stats().disk_hits << " disk hits\n";
}

std::string run_process(const std::function<void()> &prepare = [] {}) {
  return Child([&] {
           prepare();
           run_examples();
         })
      .finish();
}

void be_verbose() { setenv("KILN_VERBOSE", "1", 1); }

auto CompiledAfterNotes(const std::string &pattern) {
  return MatchesRegex("(kiln: note: [^\n]*" + pattern + "[^\n]*\n)+" + compiled);
}

std::vector<fs::path> files_in(const fs::path &folder) {
  std::vector<fs::path> files(fs::directory_iterator(folder), {});
  std::ranges::sort(files);
  return files;
}

using Cache = WithEmptyCache;

TEST_F(Cache, HostMemoryIsCountedAndLoadsNoDriver) {
  Child child([] {
    run_examples();
    EXPECT_EQ(stats().emulated_launches, 2);
    EXPECT_EQ(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), nullptr);
  });
  EXPECT_EQ(child.finish(), compiled);
}

TEST_F(Cache, ASecondProcessCompilesNothing) {
  EXPECT_EQ(run_process(), compiled);
  EXPECT_EQ(run_process(), from_disk);
}

TEST_F(Cache, TheKeyIsTheTraceAndTheSchedule) {
  Child child([] {
    example_kernel("a").compile();
    example_kernel("a").compile();
    EXPECT_EQ(stats().compiles, 1);
    EXPECT_EQ(stats().memory_hits, 1);
    EXPECT_THAT(example_kernel("b").compile(), testing::StartsWith("// b\n"));
    example_kernel("a", {{"stages", 3}}).compile();
    EXPECT_EQ(stats().compiles, 3);
  });
  EXPECT_EQ(child.finish(), "");
}

constexpr int past_the_cap = runtime::most_idle_programs + 2;

void launch_new_kernels(const Example &example, int count) {
  static std::atomic<int> made = 0;
  for (int i = 0; i < count; ++i)
    example_kernel("new" + std::to_string(made++)).launch(example.bindings());
}

TEST_F(Cache, AThousandKernelsKeepNoMoreThanTheCap) {
  Child child([] {
    const Example example(Device::emulator());
    launch_new_kernels(example, past_the_cap);
    const int64_t heap = live_heap_bytes();
    launch_new_kernels(example, 1000);
    // Less than an empty slot for each. malloc counts the 40 kB in its own caches as live.
    EXPECT_LT(live_heap_bytes() - heap, 64'000);
    EXPECT_EQ(stats().compiles, past_the_cap + 1000);
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Cache, ForgetsOnlyKernelsThatAreIdleAndOld) {
  Child child([] {
    const Example example(Device::emulator());
    const auto is_in_memory = [&](const char *name) {
      const uint64_t before = stats().memory_hits;
      example_kernel(name).launch(example.bindings());
      return stats().memory_hits > before;
    };
    const Kernel held = example_kernel("held");
    held.launch(example.bindings());
    const Plan plan = example_kernel("planned").plan(example.bindings());
    const std::string &ptx = example_kernel("ahead").compile();
    EXPECT_FALSE(is_in_memory("old"));
    EXPECT_FALSE(is_in_memory("recent"));
    launch_new_kernels(example, past_the_cap / 2);
    EXPECT_TRUE(is_in_memory("recent"));
    launch_new_kernels(example, past_the_cap / 2);

    for (const char *name : {"held", "planned", "ahead", "recent"})
      EXPECT_TRUE(is_in_memory(name)) << name;
    EXPECT_THAT(ptx, testing::StartsWith("// ahead\n"));
    example_kernel("planned").launch(plan, example.bindings());
    EXPECT_FALSE(is_in_memory("old"));
    EXPECT_EQ(stats().disk_hits, 1);
    EXPECT_EQ(example.out.floats(), example.expected());
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Cache, ThreadsFindKernelsWhileOthersAreForgotten) {
  Child child([] {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread)
      threads.emplace_back([thread] {
        const Example example(Device::emulator());
        for (int i = 0; i < 2 * past_the_cap; ++i) {
          const int step = 1 + 2 * (thread / 2);
          example_kernel("k" + std::to_string(i * step % (past_the_cap + 19)))
              .launch(example.bindings());
        }
        EXPECT_EQ(example.out.floats(), example.expected());
      });
    threads.clear();
    EXPECT_EQ(stats().compiles, past_the_cap + 19);
    EXPECT_GT(stats().disk_hits, 0);
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Cache, IsPrivateToItsUser) {
  run_process([] { umask(0); });
  EXPECT_EQ(fs::status(cache).permissions(), fs::perms::owner_all);
  ASSERT_EQ(files_in(cache).size(), 2);
  for (const fs::path &file : files_in(cache)) {
    EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    fs::permissions(file, fs::perms::others_write, fs::perm_options::add);
  }
  EXPECT_THAT(run_process(be_verbose), CompiledAfterNotes("another user can change"));
}

TEST_F(Cache, DefaultsToTheXdgFolder) {
  auto with_xdg = [&](const fs::path &xdg) {
    return run_process([&] {
      unsetenv("KILN_CACHE_DIR");
      setenv("HOME", (folder / "home").c_str(), 1);
      setenv("XDG_CACHE_HOME", xdg.c_str(), 1);
    });
  };
  EXPECT_EQ(with_xdg(folder / "xdg"), compiled);
  EXPECT_EQ(files_in(folder / "xdg/kiln").size(), 2);
  EXPECT_EQ(with_xdg(""), compiled);
  EXPECT_EQ(files_in(folder / "home/.cache/kiln").size(), 2);
}

TEST_F(Cache, ProcessesRaceOnAColdCache) {
  int gate[2];
  ASSERT_EQ(pipe(gate), 0);
  std::vector<Child> children;
  for (int i = 0; i < 8; ++i)
    children.emplace_back([&] {
      close(gate[1]);
      char byte = 0;
      EXPECT_EQ(read(gate[0], &byte, 1), 0); // Returns for all at once, when the parent closes.
      run_examples();
    });
  close(gate[0]);
  close(gate[1]);
  for (const Child &child : children)
    EXPECT_THAT(child.finish(), AnyOf(compiled, from_disk, "1 compiles, 1 disk hits\n"));
  EXPECT_EQ(files_in(cache).size(), 2);
  EXPECT_EQ(run_process(), from_disk);
}

TEST_F(Cache, SurvivesAProcessKilledWhileCompiling) {
  EXPECT_EQ(run_process([] { before_compile = [](auto &) { raise(SIGKILL); }; }), "signal 9\n");
  EXPECT_EQ(run_process(), compiled);
}

void limit_file_size() {
  rlimit no_core{0, 0};
  rlimit small{100, 100};
  setrlimit(RLIMIT_CORE, &no_core);
  setrlimit(RLIMIT_FSIZE, &small);
}

TEST_F(Cache, SurvivesAProcessKilledWhileWriting) {
  EXPECT_EQ(run_process(limit_file_size), "signal " + std::to_string(SIGXFSZ) + "\n");
  EXPECT_EQ(run_process(), compiled);
  EXPECT_EQ(run_process(), from_disk);
}

TEST_F(Cache, ReplacesDamagedEntries) {
  run_process();
  auto flip = [](const fs::path &file, int64_t offset) {
    std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
    int byte = stream.seekg(offset).get();
    stream.seekp(offset).put(static_cast<char>(byte ^ 1));
  };
  std::function<void(const fs::path &)> damages[] = {
      [](auto &file) { fs::resize_file(file, 0); },
      [](auto &file) { fs::resize_file(file, 20); },
      [](auto &file) { fs::resize_file(file, fs::file_size(file) - 1); },
      [](auto &file) { fs::resize_file(file, fs::file_size(file) + 1); },
      [&](auto &file) { flip(file, 0); },
      [&](auto &file) { flip(file, 20); },
      [&](auto &file) { flip(file, fs::file_size(file) / 2); },
      [&](auto &file) { flip(file, fs::file_size(file) - 1); },
  };
  for (const auto &damage : damages) {
    std::ranges::for_each(files_in(cache), damage);
    EXPECT_THAT(run_process(be_verbose), CompiledAfterNotes("is damaged"));
    EXPECT_EQ(run_process(), from_disk);
  }
}

TEST_F(Cache, NoticesAnEntryUnderAnotherName) {
  run_process();
  std::vector<fs::path> files = files_in(cache);
  fs::copy_file(files.at(0), files.at(1), fs::copy_options::overwrite_existing);
  EXPECT_EQ(run_process(), "1 compiles, 1 disk hits\n");
}

TEST_F(Cache, CarriesOnInAReadOnlyFolder) {
  fs::create_directories(cache);
  fs::permissions(cache, fs::perms(0555));
  auto without_privilege = [] {
    constexpr uid_t nobody = 65534;
    if (geteuid() == 0) // Permissions do not bind root.
      ASSERT_EQ(seteuid(nobody), 0);
  };
  EXPECT_EQ(run_process(without_privilege), compiled);
  EXPECT_THAT(run_process([&] {
                be_verbose();
                without_privilege();
              }),
              CompiledAfterNotes("Permission denied"));
}

TEST_F(Cache, CarriesOnWhenWritesRunOutOfRoom) {
  auto without_room = [] {
    be_verbose();
    std::signal(SIGXFSZ, SIG_IGN);
    limit_file_size();
  };
  EXPECT_THAT(run_process(without_room), CompiledAfterNotes("cannot write to the cache"));
  EXPECT_THAT(files_in(cache), ElementsAre());
}

TEST_F(Cache, ThreadsThatWantOneKernelCompileItOnce) {
  Child child([] {
    constexpr int count = 8;
    std::latch started(count);
    before_compile = [&](auto &) { started.wait(); };
    std::vector<std::jthread> threads;
    for (int i = 0; i < count; ++i)
      threads.emplace_back([&] {
        Kernel kernel = example_kernel("shared");
        started.count_down();
        kernel.compile();
      });
    threads.clear();
    EXPECT_EQ(stats().compiles, 1);
    EXPECT_EQ(stats().memory_hits, count - 1);
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Cache, DifferentKernelsCompileInParallel) {
  Child child([] {
    std::latch both_compiling(2);
    before_compile = [&](auto &) { both_compiling.arrive_and_wait(); };
    std::jthread other([] { example_kernel("a").compile(); });
    example_kernel("b").compile();
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Cache, TheKernelsOfOneCallCompileInParallel) {
  Child child([] {
    std::latch both_compiling(2);
    before_compile = [&](auto &) { both_compiling.arrive_and_wait(); };
    runtime::compile_together(std::vector{example_kernel("a"), example_kernel("b")});
    EXPECT_EQ(stats().compiles, 2);
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Cache, AChildForkedDuringACompileGetsThatKernel) {
  Child child([] {
    std::latch compiling(1);
    before_compile = [&](auto &) {
      compiling.count_down();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    };
    std::jthread other([] { example_kernel("busy").compile(); });
    compiling.wait();
    const Child forked([] {
      const Example example(Device::emulator());
      example_kernel("busy").launch(example.bindings());
      EXPECT_EQ(example.out.floats(), example.expected());
    });
    EXPECT_EQ(forked.finish(), "");
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Cache, ThreadsThatKeepCompilingDoNotStarveAFork) {
  Child child([] {
    before_compile = [](auto &) { std::this_thread::sleep_for(std::chrono::milliseconds(5)); };
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 3; ++thread)
      threads.emplace_back([](const std::stop_token &stop) {
        while (!stop.stop_requested())
          launch_new_kernels(Example(Device::emulator()), 1);
      });
    while (stats().compiles < 10)
      std::this_thread::yield();
    for (int i = 0; i < 3; ++i)
      EXPECT_EQ(Child([] { example_kernel("new0").compile(); }).finish(), "");
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Cache, ForbiddingCompilesLeavesOnlyTheCache) {
  auto by_call = [] { forbid_compiling(); };
  auto by_variable = [] { setenv("KILN_NO_COMPILE", "1", 1); };
  EXPECT_THAT(run_process(by_call), HasSubstr("which forbid_compiling forbids"));
  EXPECT_THAT(run_process(by_variable), HasSubstr("which KILN_NO_COMPILE forbids"));
  EXPECT_EQ(run_process([] { setenv("KILN_NO_COMPILE", "0", 1); }), compiled);
  EXPECT_EQ(run_process(by_call), from_disk);
}

TEST_F(Cache, DropsTheLeastRecentlyUsedBeyondItsCap) {
  run_process();
  const auto now = fs::file_time_type::clock::now();
  for (const fs::path &file : files_in(cache))
    fs::last_write_time(file, now - std::chrono::hours(3));
  auto add = [&](const std::string &name, int hours_ago) {
    std::ofstream(cache / name) << std::string(600'000, 'x');
    fs::last_write_time(cache / name, now - std::chrono::hours(hours_ago));
    return cache / name;
  };
  const fs::path old = add(std::string(32, 'a') + ".image.draft-abcdef", 2);
  const fs::path recent = add(std::string(32, 'b') + ".kernel", 1);
  const fs::path users = add("notes.kernel", 4);

  Child child([] {
    setenv("KILN_CACHE_MAX_MB", "1", 1);
    for (const char *name : {"first", "second", "third"})
      example_kernel(name).compile();
  });
  EXPECT_EQ(child.finish(), "");
  EXPECT_FALSE(fs::exists(old));
  EXPECT_TRUE(fs::exists(recent));
  EXPECT_EQ(run_process(), from_disk);

  EXPECT_EQ(list_cache().entries.size(), 4);
  clear_cache();
  EXPECT_THAT(files_in(cache), ElementsAre(users));
}

TEST_F(Cache, WarnsOfACapThatIsNoNumber) {
  EXPECT_THAT(run_process([] { setenv("KILN_CACHE_MAX_MB", "2GB", 1); }),
              MatchesRegex("kiln: warning: KILN_CACHE_MAX_MB is '2GB'[^\n]*\n" + compiled));
}

TEST_F(Cache, AFailedCompileIsNotRemembered) {
  Child child([] {
    Kernel kernel = example_kernel();
    before_compile = [](auto &) { throw Error(ErrorKind::schedule, "does not fit"); };
    EXPECT_THAT([&] { kernel.compile(); }, ThrowsError(ErrorKind::schedule, "does not fit"));
    before_compile = nullptr;
    EXPECT_THAT(kernel.compile(), HasSubstr(".entry"));
  });
  EXPECT_EQ(child.finish(), "");
}

TEST_F(Cache, DumpingWritesEveryStageEvenOfACachedKernel) {
  run_process();
  EXPECT_EQ(run_process([&] { setenv("KILN_DUMP", (folder / "dump").c_str(), 1); }), compiled);
  std::vector<fs::path> kernels = files_in(folder / "dump");
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_THAT(kernels[0].filename().string(), MatchesRegex("first-[0-9a-f]{8}"));
  EXPECT_THAT(files_in(kernels[0]),
              ElementsAre(kernels[0] / "00-sequential.mlir", kernels[0] / "01-ptx.ptx"));
}

TEST_F(Cache, KilnTargetMustBeOneThatKilnHas) {
  EXPECT_EQ(run_process([] { setenv("KILN_TARGET", "sm90", 1); }), compiled);
  EXPECT_THAT(run_process([] { setenv("KILN_TARGET", "sm75", 1); }),
              HasSubstr("error: KILN_TARGET is 'sm75'"));
}

} // namespace
} // namespace kiln::test
