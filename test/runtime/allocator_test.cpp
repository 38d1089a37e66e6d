// Where GPU memory comes from and when it goes back, against the mock driver.

#include "child.h"
#include "fake_compiler.h"
#include "mock/mock_driver.h"

#include "runtime/workspace.h"

#include <kiln/memory.h>

#include <map>

namespace kiln::test {
namespace {

constexpr size_t mib = 1 << 20;

/// Keeps books. It never really frees, as the memory of a graph's pool is not.
struct HostAllocator final : Allocator {
  void *allocate(const MemoryBlock &block) override {
    ++allocations;
    if (is_exhausted)
      return nullptr;
    void *memory =
        static_cast<std::byte *>(mock::allocate_from_pool(block.device, block.bytes)) + skew;
    live[memory] = block;
    return memory;
  }
  void free(void *memory, const MemoryBlock &block) noexcept override {
    EXPECT_EQ(live.at(memory).bytes, block.bytes);
    live.erase(memory);
    last_freed = block;
  }
  void reclaim() noexcept override { mock::set_full(is_exhausted); }
  bool follows_captures() const override { return is_like_pytorchs; }
  bool frees_on_host() const override { return is_like_pytorchs; }

  size_t live_bytes() const {
    size_t bytes = 0;
    for (const auto &[memory, block] : live)
      bytes += block.bytes;
    return bytes;
  }

  bool is_like_pytorchs = false, is_exhausted = false;
  int skew = 0, allocations = 0;
  std::map<void *, MemoryBlock> live;
  MemoryBlock last_freed;
};

class Memory : public WithEmptyCache {
protected:
  struct Setup {
    HostAllocator &use_host(bool is_like_pytorchs) {
      host->is_like_pytorchs = is_like_pytorchs;
      set_allocator(host);
      return *host;
    }
    static Stream new_stream() { return mock::create_stream(mock::primary_context(0)); }

    void launch(Stream stream) const { kernel.launch(example.bindings(), stream); }
    /// A launch, and a workspace too large for a stream to keep.
    void work(Stream stream) const {
      const runtime::Workspace workspace(example.x, 3 * mib, stream);
      runtime::fill_zero(Tensor(workspace.data(), DType::boolean, {3 * mib}), stream);
      launch(stream);
    }
    static auto *capture(const std::function<void(Stream)> &body) {
      Stream stream = new_stream();
      mock::begin_capture(stream);
      body(stream);
      return mock::end_capture(stream);
    }
    auto *capture_work() const {
      return capture([&](Stream stream) { work(stream); });
    }
    void verify() const { EXPECT_EQ(example.out.floats(), example.expected()); }

    Example example{Device::cuda()};
    Kernel kernel = example_kernel();
    std::shared_ptr<HostAllocator> host = std::make_shared<HostAllocator>();
  };

  /// In a new process, which must pass and print nothing but the mock compiler's line.
  static void check(const std::function<void(Setup &)> &body) {
    const Child child([&] {
      Setup setup;
      body(setup);
    });
    EXPECT_EQ(child.finish(), "assembling with --gpu-name=sm_90a\n");
  }
};

TEST_F(Memory, AllComesFromTheHostAndGoesBack) {
  check([](Setup &s) {
    const HostAllocator &host = s.use_host(false);
    const int own = mock::calls("cuMemAlloc_v2");
    for (int i = 0; i < 32; ++i) {
      Stream stream = s.new_stream();
      s.work(stream);
      s.kernel.launch(s.kernel.plan(s.example.bindings(), stream), s.example.bindings(), stream);
      mock::destroy_stream(stream);
    }
    s.verify();
    EXPECT_EQ(mock::calls("cuMemAlloc_v2") + mock::calls("cuMemPoolCreate"), own);
    EXPECT_LT(host.live_bytes(), 5 * mib);
    release_memory();
    EXPECT_EQ(host.live_bytes(), 0);
    s.launch(nullptr);
  });
}

TEST_F(Memory, AWarmLaunchLeavesTheHostAlone) {
  check([](Setup &s) {
    const HostAllocator &host = s.use_host(true);
    for (Stream stream : {s.new_stream(), Stream{}}) {
      s.launch(stream);
      const int before = host.allocations;
      const runtime::Workspace small(s.example.x, 300'000, stream);
      s.launch(stream);
      EXPECT_EQ(host.allocations, before);
    }
    EXPECT_EQ(mock::calls("cuMemsetD8Async"), 1 + 3); // Three are the example's buffers.
  });
}

TEST_F(Memory, KilnsOwnIsBoundedAndGoesBack) {
  check([](Setup &s) {
    const size_t before = mock::held_bytes();
    for (int i = 0; i < 32; ++i) {
      s.work(s.new_stream());
      mock::destroy(s.capture_work());
    }
    EXPECT_LT(mock::held_bytes() - before, 13 * mib);
    auto *graph = s.capture_work();
    release_memory();
    mock::replay(graph);
    s.verify();
    mock::destroy(graph);
    release_memory();
    EXPECT_EQ(mock::held_bytes(), before);
  });
}

TEST_F(Memory, AGraphsPoolGetsItsPlansButNotItsCounters) {
  check([](Setup &s) {
    const HostAllocator &host = s.use_host(true);
    auto *graph = s.capture_work();
    EXPECT_EQ(mock::count_nodes(graph), 3);
    ASSERT_EQ(host.live.size(), 1);
    EXPECT_TRUE(host.live.begin()->second.is_lasting);
    mock::replay(graph);
    s.verify();
  });
}

TEST_F(Memory, AGraphKeepsWhatItsHostWouldNot) {
  check([](Setup &s) {
    const HostAllocator &host = s.use_host(false);
    auto *graph = s.capture_work();
    release_memory();
    EXPECT_GT(host.live_bytes(), 3 * mib);
    const int allocations = host.allocations;
    const size_t kept = host.live_bytes();
    mock::destroy(graph);
    EXPECT_EQ(host.live_bytes(), kept); // The driver's thread may not call the host.
    s.launch(nullptr);
    EXPECT_LT(host.live_bytes(), 2 * mib);
    EXPECT_EQ(host.allocations, allocations + 1);
  });
}

TEST_F(Memory, TheHostsCacheMakesRoomForCode) {
  check([](Setup &s) {
    s.use_host(true);
    mock::set_full(true);
    s.work(nullptr);
    s.verify();
  });
}

TEST_F(Memory, TheHostsCacheMakesRoomForALaunch) {
  check([](Setup &s) {
    s.use_host(true);
    s.work(nullptr);
    mock::set_full(true);
    s.work(nullptr);
    s.verify();
  });
}

TEST_F(Memory, ExhaustionAndMisalignmentAreErrorsThatPass) {
  check([](Setup &s) {
    s.launch(nullptr);
    const auto work = [&] { s.work(nullptr); };
    mock::set_full(true);
    EXPECT_THAT(work, ThrowsError(ErrorKind::memory, "no room for the 3145728 bytes"));
    mock::set_full(false);
    HostAllocator &host = s.use_host(true);
    host.is_exhausted = true;
    EXPECT_THAT(work, ThrowsError(ErrorKind::memory, "no room for the 3145728 bytes"));
    host.is_exhausted = false;
    host.skew = 16;
    EXPECT_THAT(work, ThrowsError(ErrorKind::argument, "not aligned to 256"));
    host.skew = 0;
    work();
    EXPECT_EQ(host.live_bytes(), 0);
  });
}

TEST_F(Memory, APlanOrdersOtherStreamsAndOutlastsTheirWork) {
  check([](Setup &s) {
    const HostAllocator &host = s.use_host(true);
    Stream home = s.new_stream(), other = s.new_stream();
    s.launch(home);
    const size_t kept = host.live_bytes();
    const int waits = mock::calls("cuStreamSynchronize");
    const auto use_plan = [&](Stream stream) {
      const Plan plan = s.kernel.plan(s.example.bindings(), home);
      for (int i = 0; i < 2; ++i)
        s.kernel.launch(plan, s.example.bindings(), stream);
    };
    mock::set_busy(true);
    use_plan(home);
    EXPECT_EQ(mock::calls("cuStreamWaitEvent"), 0);
    EXPECT_EQ(host.live_bytes(), kept);

    use_plan(other);
    mock::destroy_stream(other);
    EXPECT_EQ(mock::calls("cuStreamWaitEvent"), 1);
    EXPECT_GT(host.live_bytes(), kept);
    mock::set_busy(false);
    use_plan(home);
    EXPECT_EQ(host.live_bytes(), kept);
    EXPECT_EQ(host.last_freed.stream, home);
    EXPECT_EQ(mock::calls("cuStreamSynchronize"), waits);
    EXPECT_EQ(mock::calls("cuEventSynchronize") + mock::calls("cuCtxSynchronize"), 0);
  });
}

TEST_F(Memory, APlanMayOutliveItsStreamAndItsContext) {
  check([](Setup &s) {
    Stream stream = s.new_stream();
    mock::set_busy(true);
    std::optional<Plan> plan = s.kernel.plan(s.example.bindings(), stream);
    mock::destroy_stream(stream);
    plan.reset();
    EXPECT_EQ(mock::calls("cuMemFreeAsync"), 0);
    mock::set_busy(false);
    plan = s.kernel.plan(s.example.bindings());
    EXPECT_EQ(mock::calls("cuMemFreeAsync"), 1);
    mock::reset_context(mock::primary_context(0));
    plan.reset();
    EXPECT_EQ(mock::calls("cuMemFreeAsync"), 1);
  });
}

TEST_F(Memory, AGraphOwnsThePlansThatItUses) {
  check([](Setup &s) {
    const std::vector<Binding> bindings = s.example.bindings();
    std::optional<Plan> earlier = s.kernel.plan(bindings);
    for (auto *graph :
         {s.capture([&](Stream stream) { s.kernel.launch(*earlier, bindings, stream); }),
          s.capture([&](Stream stream) {
            s.kernel.launch(s.kernel.plan(bindings, stream), bindings, stream);
          })}) {
      ASSERT_NE(graph, nullptr);
      earlier.reset();
      release_memory();
      runtime::fill_zero(s.example.out, nullptr);
      mock::replay(graph);
      s.verify();
    }
  });
}

TEST_F(Memory, ReleasingDuringACaptureIsAnErrorThatFreesNothing) {
  check([](Setup &s) {
    const HostAllocator &host = s.use_host(true);
    s.launch(nullptr);
    const size_t kept = host.live_bytes();
    s.capture([](Stream) {
      EXPECT_THAT(release_memory, ThrowsError(ErrorKind::device, "graph is being captured"));
    });
    EXPECT_EQ(host.live_bytes(), kept);
    release_memory();
    EXPECT_EQ(host.live_bytes(), 0);
  });
}

} // namespace
} // namespace kiln::test
