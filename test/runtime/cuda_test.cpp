// The CUDA device, against the mock driver. Each test runs in a child process, and so starts with
// CUDA uninitialized and nothing loaded.

#include "child.h"
#include "fake_compiler.h"
#include "heap_allocations.h"
#include "mock/mock_driver.h"

#include "runtime/device/cuda_device.h"
#include "runtime/jit.h"
#include "support/manifest.h"

#include <kiln/stats.h>

#include <cstring>
#include <thread>

namespace kiln::test {
namespace {

using testing::Each;
using testing::HasSubstr;

const std::string assembled = "assembling with --gpu-name=sm_90a\n";

class Cuda : public WithEmptyCache {
protected:
  /// Runs `body` in a new process, which must pass, and returns what that printed.
  static std::string run(const std::function<void()> &body) { return Child(body).finish(); }
  /// For a body that assembles the example kernel, and has nothing else to say.
  static void check(const std::function<void()> &body) { EXPECT_EQ(run(body), assembled); }
  /// For one that assembles many. A failure would be the last line.
  static void check_many(const std::function<void()> &body) {
    EXPECT_THAT(run(body), testing::EndsWith(assembled));
  }

  static void launch_and_verify(const Example &example, Stream stream = nullptr) {
    example_kernel().launch(example.bindings(), stream);
    EXPECT_EQ(example.out.floats(), example.expected());
  }
  static void launch_on_gpu() { launch_and_verify(Example(Device::cuda())); }
  /// Null if the capture became invalid.
  static auto *capture_launch(const Example &example) {
    Stream stream = mock::create_stream(mock::primary_context(0));
    mock::begin_capture(stream);
    example_kernel().launch(example.bindings(), stream);
    return mock::end_capture(stream);
  }

  static void launch_new_kernels(int count) {
    static int made = 0;
    const Example example(Device::cuda());
    mock::set_working(false);
    for (int i = 0; i < count; ++i)
      example_kernel("new" + std::to_string(made++)).launch(example.bindings());
    mock::set_working(true);
  }
  static int count_modules() {
    return mock::calls("cuModuleLoadDataEx") - mock::calls("cuModuleUnload");
  }

  template <class T>
  static T last_argument(int index) {
    T value;
    std::memcpy(&value, mock::last_launch().arguments.at(index).data(), sizeof value);
    return value;
  }
  static bool table_was_loadable() { return last_argument<int32_t>(2); }
  static void *last_counter() { return last_argument<void *>(10); }
};

TEST_F(Cuda, FindsAndNamesGpus) {
  EXPECT_EQ(run([] {
              EXPECT_EQ(Device::best(), Device::cuda(0));
              EXPECT_EQ(Device::cuda(1).name(), "Mock H100");
              EXPECT_THAT(
                  [] { Device::cuda(mock::v100); },
                  ThrowsError(ErrorKind::device, "GPU 6 \\(Mock V100\\) is sm70.*needs sm80"));
              for (int ordinal : {8, -1})
                EXPECT_THAT([&] { Device::cuda(ordinal); },
                            ThrowsError(ErrorKind::device, "no GPU .*sees 8"));
              EXPECT_THAT([] { Buffer(Device::cuda(), DType::f32, {int64_t{1} << 40}); },
                          ThrowsError(ErrorKind::memory, "4398046511104 bytes .*out of memory"));
            }),
            "");
}

TEST_F(Cuda, CopiesBuffersBetweenDevices) {
  EXPECT_EQ(run([] {
              std::vector<float> values = {1, 2, 3};
              Buffer buffer = Buffer(Device::emulator(), DType::f16, {3}).write(values);
              for (Device device : {Device::cuda(0), Device::cuda(1), Device::emulator()})
                buffer = buffer.to(device);
              EXPECT_EQ(buffer.floats(), values);
              EXPECT_EQ(mock::calls("cuMemcpyHtoD_v2"), 2);
            }),
            "");
}

TEST_F(Cuda, HostMemoryDoesNotInitializeCuda) {
  EXPECT_EQ(run([] {
              launch_and_verify(Example(Device::emulator()));
              EXPECT_EQ(mock::calls("cuInit"), 0);
            }),
            "");
}

TEST_F(Cuda, FillsTheGpuAndTimesIt) {
  check([] {
    Example example(Device::cuda());
    EXPECT_DOUBLE_EQ(Device::cuda().time([&] { launch_and_verify(example); }), 0.002);
    EXPECT_EQ(mock::last_launch().blocks, 4);
    EXPECT_EQ(mock::calls("the JIT"), 0);
  });
}

TEST_F(Cuda, ASecondProcessAssemblesNothing) {
  check(launch_on_gpu);
  EXPECT_EQ(run(launch_on_gpu), "");
  for (const auto &entry : std::filesystem::directory_iterator(cache))
    if (entry.path().extension() == ".image")
      std::filesystem::resize_file(entry, 100);
  check(launch_on_gpu);
}

TEST_F(Cuda, LoadsPtxWhereTheDriverHasNoCompilerLibrary) {
  EXPECT_EQ(run([] {
              setenv("MOCK_NO_PTX_COMPILER", "1", 1);
              launch_on_gpu();
              EXPECT_EQ(mock::calls("the JIT"), 1);
              example_kernel("bad_ptx").launch(Example(Device::cuda()).bindings());
            }),
            "error: cuModuleLoadDataEx failed with CUDA error 218\nline 1: the JIT's log\n");
}

TEST_F(Cuda, PassesOnTheCompilersLog) {
  auto launch = [](const char *name) {
    return run([&] { example_kernel(name).launch(Example(Device::cuda()).bindings()); });
  };
  EXPECT_THAT(launch("bad_ptx"), HasSubstr("update the driver\nline 1: the compiler's log"));
  EXPECT_EQ(launch("slow_ptx"), assembled);
  std::filesystem::remove_all(cache);
  setenv("KILN_VERBOSE", "1", 1);
  EXPECT_EQ(launch("slow_ptx"), assembled + "kiln: note: the driver's PTX compiler says: "
                                            "ptxas info : (C7510) serialized\n");
  unsetenv("KILN_VERBOSE");
}

TEST_F(Cuda, AThreadWithNoContextGetsTheSameResult) {
  check([] {
    mock::set_current(mock::create_context(0));
    Example warm(Device::cuda());
    Example example(Device::cuda());
    launch_and_verify(warm);
    std::jthread([&] {
      launch_and_verify(example);
      EXPECT_EQ(mock::current(), nullptr);
    }).join();
    EXPECT_EQ(mock::last_launch().context, mock::current());
  });
}

TEST_F(Cuda, PooledMemoryWithNoContextUsesThePrimaryOne) {
  check([] {
    Example example(Device::cuda(1));
    Tensor x(mock::allocate_from_pool(1, 32), DType::f32, {2, 4});
    Tensor table(mock::allocate_from_pool(1, 16), DType::i32, {4});
    Tensor out(mock::allocate_from_pool(1, 32), DType::f32, {2, 4});
    example_kernel().launch(example.bindings({{"x", x}, {"table", table}, {"out", out}}));
    EXPECT_EQ(mock::last_launch().context, mock::primary_context(1));
  });
}

TEST_F(Cuda, PooledMemoryBesideOtherMemoryUsesThatOnesContext) {
  check([] {
    auto *context = mock::create_context(0);
    mock::set_current(context);
    Example example(Device::cuda());
    mock::set_current(nullptr);
    Tensor x(mock::allocate_from_pool(0, 32), DType::f32, {2, 4});
    example_kernel().launch(example.bindings({{"x", x}}));
    EXPECT_EQ(mock::last_launch().context, context);
  });
}

TEST_F(Cuda, RunsOnTheDatasGpuAndLeavesTheCurrentOne) {
  check([] {
    mock::set_current(mock::primary_context(0));
    for (int gpu : {1, 0, 1}) {
      launch_and_verify(Example(Device::cuda(gpu)));
      EXPECT_EQ(mock::last_launch().context, mock::primary_context(gpu));
      EXPECT_EQ(mock::current(), mock::primary_context(0));
    }
    EXPECT_EQ(stats().compiles, 1);
  });
}

TEST_F(Cuda, ResolvesTheContextAndStreamAtEachLaunch) {
  check([] {
    Example example(Device::cuda());
    for (auto *context : {mock::create_context(0), mock::create_context(0)}) {
      mock::set_current(context);
      Stream stream = mock::create_stream(context);
      launch_and_verify(example, stream);
      EXPECT_EQ(mock::last_launch().context, context);
      EXPECT_EQ(mock::last_launch().stream, stream);
    }
    mock::reset_context(mock::current());
    launch_and_verify(example);
    EXPECT_EQ(mock::calls("cuModuleLoadDataEx"), 3);
  });
}

TEST_F(Cuda, RefusesToMixDevices) {
  check([] {
    Kernel kernel = example_kernel();
    Example first(Device::cuda(0));
    Example second(Device::cuda(1));
    Example host(Device::emulator());
    auto with_table_of = [&](const Example &other) {
      return [&] { kernel.launch(first.bindings({{"table", other.table.tensor()}})); };
    };
    EXPECT_THAT(with_table_of(host), ThrowsError(ErrorKind::argument, "host memory.*one device"));
    EXPECT_THAT(with_table_of(second), ThrowsError(ErrorKind::argument, "on GPU 1.*one device"));
    EXPECT_THAT([&] { kernel.launch(kernel.plan(first.bindings()), second.bindings()); },
                ThrowsError(ErrorKind::argument, "made on another device"));
    Stream foreign = mock::create_stream(mock::primary_context(1));
    EXPECT_THAT([&] { kernel.launch(first.bindings(), foreign); },
                ThrowsError(ErrorKind::device, "the stream must belong"));
    EXPECT_EQ(mock::current(), nullptr);
  });
}

TEST_F(Cuda, MapsOnlyTablesThatTmaCanRead) {
  check([] {
    Example example(Device::cuda());
    launch_and_verify(example);
    EXPECT_TRUE(table_was_loadable());
    example_kernel().launch(example.bindings({{"table", example.table.tensor().sliced(0, 1, 3)}}));
    EXPECT_FALSE(table_was_loadable());
    EXPECT_THAT(mock::last_launch().arguments[1], Each(std::byte{0}));
    example_kernel().launch(example.bindings({{"table", Tensor(nullptr, DType::i32, {0})}}));
    EXPECT_EQ(example.out.floats().front(), 5);
  });
}

TEST_F(Cuda, BlackwellReadsAheadOnlyInMapsOfLargeTensors) {
  EXPECT_EQ(
      run([] {
        const auto has_bit_85 = [](int gpu, uint64_t rows, uint64_t matrices) {
          const Buffer buffer(Device::cuda(gpu), DType::bf16, {1024, 64});
          void *address = buffer.tensor().data();
          const runtime::TensorMap map = runtime::cuda_device(*runtime::find_gpu_memory(address))
                                             .encode({address,
                                                      DType::bf16,
                                                      3,
                                                      {64, rows, matrices},
                                                      {0, 128, compiler::cut_strides[1]},
                                                      {64, 8, 1}});
          return (map.bytes[10] & std::byte{0x20}) != std::byte{0};
        };
        for (int gpu : {mock::b200, mock::rtx5090, mock::h100}) {
          EXPECT_TRUE(has_bit_85(gpu, 1024, 1));
          EXPECT_EQ(has_bit_85(gpu, 1023, 1), gpu == mock::h100);
          EXPECT_EQ(has_bit_85(gpu, compiler::cut_extent, compiler::cut_extent), gpu == mock::h100);
        }
      }),
      "");
}

TEST_F(Cuda, AFaultRecordOutlastsItsContextButNotAFork) {
  check([] {
    const auto count_records = [] {
      int count = 0;
      runtime::for_each_fault_record([&](const runtime::FaultRecord &record) {
        EXPECT_THAT(record.words, Each(0));
        ++count;
      });
      return count;
    };
    const int before = count_records();
    launch_on_gpu();
    runtime::synchronize_gpus();
    EXPECT_EQ(mock::calls("cuCtxSynchronize"), 1);
    mock::reset_context(mock::primary_context(0));
    runtime::synchronize_gpus();
    EXPECT_EQ(mock::calls("cuCtxSynchronize"), 1);
    const int after = count_records();
    EXPECT_GT(after, before);
    EXPECT_EQ(run([&] { EXPECT_EQ(count_records(), after - 1); }), "");
  });
}

TEST_F(Cuda, AWarmLaunchAllocatesAndWaitsForNothing) {
  check([] {
    Example example(Device::cuda());
    Kernel kernel = example_kernel();
    std::vector<Binding> bindings = example.bindings();
    Plan plan = kernel.plan(bindings);
    kernel.launch(bindings);
    ASSERT_GT(heap_allocations, 0);
    mock::set_working(false);
    auto costs = [] {
      return std::tuple(heap_allocations.load(), mock::calls("cuMemAlloc_v2"),
                        mock::calls("cuMemsetD8Async"), mock::calls("cuStreamSynchronize"),
                        mock::calls("cuModuleLoadDataEx"));
    };
    auto before = costs();
    kernel.launch(bindings);
    kernel.launch(plan, bindings);
    EXPECT_EQ(costs(), before);
    EXPECT_EQ(mock::calls("cuLaunchKernelEx"), 6);
  });
}

TEST_F(Cuda, CountersBelongToAStream) {
  check([] {
    Example small(Device::cuda());
    Example large(Device::cuda(), 1, 4000);
    Stream stream = mock::create_stream(mock::primary_context(0));
    auto counter_for = [](const Example &example, Stream stream) {
      launch_and_verify(example, stream);
      return last_counter();
    };
    void *first = counter_for(small, stream);
    EXPECT_EQ(counter_for(small, stream), first);
    EXPECT_NE(counter_for(small, nullptr), first);
    EXPECT_EQ(counter_for(large, stream), first);
    EXPECT_EQ(mock::calls("cuMemFree_v2"), 0);
  });
}

TEST_F(Cuda, ThreadsOnOneStreamKeepTheirOwnPlans) {
  check([] {
    Device gpu = Device::cuda();
    Stream stream = mock::create_stream(mock::primary_context(0));
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread)
      threads.emplace_back([=] {
        Example example(gpu);
        Kernel kernel = example_kernel();
        for (example.offset = 1000 * thread; example.offset % 1000 < 100; ++example.offset) {
          kernel.launch(example.bindings(), stream);
          ASSERT_EQ(example.out.floats(), example.expected());
        }
      });
  });
}

TEST_F(Cuda, AFirstCallCanBeCapturedAndReplaysOnNewData) {
  check([] {
    Example example(Device::cuda());
    auto *graph = capture_launch(example);
    ASSERT_NE(graph, nullptr);
    EXPECT_THAT(example.out.floats(), Each(0));

    example.table.write(std::vector<int32_t>{4, 3, 2, 1});
    mock::replay(graph);
    EXPECT_EQ(example.out.floats(), example.expected());
  });
}

TEST_F(Cuda, AGraphHoldsTheKernelsAloneAndReplaysAgain) {
  check([] {
    Example example(Device::cuda());
    auto *graph = capture_launch(example);
    ASSERT_NE(graph, nullptr);
    EXPECT_EQ(mock::count_nodes(graph), mock::calls("cuLaunchKernelEx"));

    mock::replay(graph);
    example.table.write(std::vector<int32_t>{4, 3, 2, 1});
    mock::replay(graph);
    EXPECT_EQ(example.out.floats(), example.expected());
  });
}

TEST_F(Cuda, ManyKernelsLeaveNoMoreLoadedThanTheCap) {
  check_many([] {
    launch_new_kernels(300);
    EXPECT_EQ(mock::calls("cuModuleLoadDataEx"), 300);
    EXPECT_EQ(count_modules(), runtime::most_idle_programs + 1);
  });
}

TEST_F(Cuda, AForgottenKernelStaysLoadedUntilItsGraphIsDestroyed) {
  check_many([] {
    Example example(Device::cuda());
    auto *graph = capture_launch(example);
    ASSERT_NE(graph, nullptr);
    launch_new_kernels(runtime::most_idle_programs + 2);
    const int with_graph = count_modules();
    mock::replay(graph);
    EXPECT_EQ(example.out.floats(), example.expected());

    mock::destroy(graph);
    launch_new_kernels(1);
    EXPECT_EQ(count_modules(), with_graph - 1);
    launch_on_gpu();
    EXPECT_EQ(stats().disk_hits, 1);
  });
}

TEST_F(Cuda, UnloadingLeavesACaptureValid) {
  check_many([] {
    launch_new_kernels(runtime::most_idle_programs + 1);
    EXPECT_NE(capture_launch(Example(Device::cuda())), nullptr);
    EXPECT_EQ(mock::calls("cuModuleUnload"), 1);
  });
}

TEST_F(Cuda, AGraphOwnsItsScratchUntilItIsDestroyed) {
  check([] {
    Example example(Device::cuda());
    Stream stream = mock::create_stream(mock::primary_context(0));
    auto capture = [&] {
      mock::begin_capture(stream);
      example_kernel().launch(example.bindings(), stream);
      void *counter = last_counter();
      example_kernel().launch(example.bindings(), stream);
      EXPECT_EQ(last_counter(), counter);
      return std::pair(mock::end_capture(stream), counter);
    };
    launch_and_verify(example, stream);
    void *of_stream = last_counter();
    auto [first, of_first] = capture();
    auto [second, of_second] = capture();
    EXPECT_NE(of_first, of_stream);
    EXPECT_NE(of_first, of_second);
    mock::destroy(first);
    EXPECT_EQ(capture().second, of_first);
  });
}

TEST_F(Cuda, PlanningLeavesAnotherStreamsCaptureValid) {
  check([] {
    Example example(Device::cuda());
    Stream capturing = mock::create_stream(mock::primary_context(0));
    Stream stream = mock::create_stream(mock::primary_context(0));
    Kernel kernel = example_kernel();
    mock::begin_capture(capturing);
    kernel.launch(kernel.plan(example.bindings(), stream), example.bindings(), stream);
    EXPECT_EQ(mock::calls("cuMemFreeAsync"), 1);
    EXPECT_NE(mock::end_capture(capturing), nullptr);
    EXPECT_EQ(example.out.floats(), example.expected());
  });
}

} // namespace
} // namespace kiln::test
