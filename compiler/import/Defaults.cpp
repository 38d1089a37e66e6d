#include "compiler/import/Defaults.h"

#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

constexpr int64_t kMostStages = 4;
/// What is left of shared memory for stores, exchanges and tables.
constexpr int64_t kSpareBytes = 32 * kibibyte;

/// Two consumers hide each other's waits, and leave each the most registers.
static int chooseConsumers(KernelOp kernel) {
  int64_t rows = 0;
  kernel.walk([&](Operation *op) {
    if (!isa<MapOp, MmaOp, StoreOp>(op))
      return;
    auto tile = cast<TileType>((isa<StoreOp>(op) ? op->getOperand(0) : op->getResult(0)).getType());
    if (tile.getRows() > 1)
      rows = std::gcd(rows, roundUp(tile.getRows(), kMmaRows));
  });
  for (int consumers : {2, 3})
    if (rows % (consumers * kMmaRows) == 0)
      return consumers;
  return 1;
}

static int chooseStages(KernelOp kernel, Target target) {
  int64_t room = facts_of(target).shared_bytes - kSpareBytes;
  int64_t stageBytes = 0;
  kernel.walk([&](LoadOp load) {
    int64_t bytes = getSharedBytes(
        load.getType().withLayout(SharedAttr::get(kernel.getContext(), kPanelBytes)));
    if (load->getParentOfType<TileLoopOp>())
      stageBytes += bytes;
    else
      room -= bytes;
  });
  return static_cast<int>(
      std::clamp<int64_t>(room / std::max<int64_t>(stageBytes, 1), 1, kMostStages));
}

/// TMA cannot store to a row that ends partway through 16 bytes, so stores use it only if no row
/// can end so.
static bool hasWholeChunks(KernelOp kernel) {
  return !kernel
              .walk([](StoreOp store) {
                GlobalType tensor = store.getTensor().getType();
                int64_t extent = tensor.getShape().back();
                bool isWhole = !ShapedType::isDynamic(extent) &&
                               extent * getElementBytes(tensor.getElementType()) % kChunkBytes == 0;
                return isWhole || store.getTile().getType().getColumns() == 1
                           ? WalkResult::advance()
                           : WalkResult::interrupt();
              })
              .wasInterrupted();
}

Schedule suggestSchedule(KernelOp kernel, Target target) {
  return {{"consumers", chooseConsumers(kernel)},
          {"stages", chooseStages(kernel, target)},
          {"outer_stages", 2},
          // Blocks that stride over the work drift apart, and so do their DRAM accesses.
          {"dynamic_order", 1},
          {"staged_store", hasWholeChunks(kernel) ? 2 : 0}};
}

std::vector<Schedule> listFallbacks(const Schedule &named) {
  std::vector<Schedule> schedules{named};
  for (const char *consumers : {"", "consumers=1", "consumers=2", "consumers=4"}) {
    for (const char *stages : {"", "stages=2", "stages=1"}) {
      Schedule schedule =
          named.with_defaults(Schedule::parse(consumers)).with_defaults(Schedule::parse(stages));
      if (std::ranges::find(schedules, schedule.to_string(), &Schedule::to_string) ==
          schedules.end())
        schedules.push_back(schedule);
    }
  }
  return schedules;
}

} // namespace kiln::compiler
