// Moving tiles between registers and tensor memory. The instructions' shapes of 16 rows hold what a
// warp holds of an MMA's result (16x256b) and of its left operand (16x128b) on earlier GPUs, so all
// targets share the code that works on registers.
//
// A block takes all the columns, so its tiles' addresses are constants.

#include "compiler/codegen/Lowerings.h"
#include "compiler/codegen/Real.h"
#include "compiler/support/Roles.h"
#include "dialect/Layout.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler::sm100 {
namespace {

/// The most registers that one instruction moves. A corrector has few, and ptxas overlaps two
/// loads.
constexpr int64_t kTransferRegisters = 32;
constexpr int64_t kCorrectionRegisters = 8;
/// A role that swaps is near its limit of registers. There ptxas 13.0 has been seen to give up,
/// rather than spill, if an instruction moves more than this many.
constexpr int64_t kSwappingRegisters = 4;

int64_t chooseTransferRegisters(Operation *op) {
  return holdsAny<SwapOp>(op->getParentOfType<WarpRoleOp>()) ? kSwappingRegisters
                                                             : kTransferRegisters;
}

/// What one instruction moves.
struct Transfer {
  Value address;
  /// Which of the warp's blocks of 16 rows.
  int64_t block;
  /// The first column, counted from the tile's first.
  int64_t column;
  int64_t firstRegister;
  int64_t registers;
};

/// Covers a warp's part of `slot`, whose rows are dealt out as in `layout`.
SmallVector<Transfer> listTransfers(Emitter &e, TileType slot, DistributedAttr layout,
                                    int64_t mostRegisters) {
  TensorMemoryAttr place = slot.getTensorMemory();
  // An MMA of 64 rows uses the first half of each warp's lanes.
  int64_t spread = kTensorMemoryLanes / place.getMmaRows();
  auto locate = [&](auto row) {
    return (row % place.getMmaRows() * spread << 16) + row / place.getMmaRows() * place.getWidth();
  };
  Scalar start =
      locate(e.getWarpRow(layout) % (slot.getRows() / e.schedule.getBlocks())) + place.getColumn();

  // A thread has two rows, and a quarter of the words of each.
  int64_t registers = slot.getColumns() * getElementBytes(slot.getElementType()) / 8;
  SmallVector<Transfer> transfers;
  int64_t block = 0;
  for (Offset offset : getRegisterOffsets(projectLayout(layout, slot.getRows(), 1))) {
    if (offset.row % kWarpRows != 0)
      continue;
    for (int64_t done = 0; done < registers; done += transfers.back().registers) {
      auto count = static_cast<int64_t>(
          llvm::bit_floor<uint64_t>(std::min(registers - done, mostRegisters)));
      transfers.push_back({e.toPointer(start + (locate(offset.row) + 2 * done), kTensorMemorySpace),
                           block, 2 * done, block * registers + done, count});
    }
    ++block;
  }
  return transfers;
}

Values emitLoad(Emitter &e, const Transfer &transfer) {
  return e.emitMembers(NVVM::Tcgen05LdOp::create(
      e.b, VectorType::get(transfer.registers, e.b.getI32Type()), /*pack=*/false,
      NVVM::Tcgen05LdStShape::SHAPE_16X256B, transfer.address, /*offset=*/Value()));
}

Values reinterpret(Emitter &e, ValueRange words, Type type) {
  return llvm::map_to_vector(
      words, [&](Value word) { return e.b.createOrFold<LLVM::BitcastOp>(type, word); });
}

/// LLVM does not know that the wait guards the loads' registers, so they are pinned after it.
Values awaitLoads(Emitter &e, ValueRange words) {
  NVVM::Tcgen05WaitOp::create(e.b, NVVM::Tcgen05WaitKind::LOAD);
  return reinterpret(e, e.pin(words), e.b.getF32Type());
}

void emitStore(Emitter &e, const Transfer &transfer, ValueRange words) {
  auto shape = words.front().getType().isF32() ? NVVM::Tcgen05LdStShape::SHAPE_16X256B
                                               : NVVM::Tcgen05LdStShape::SHAPE_16X128B;
  NVVM::Tcgen05StOp::create(e.b, /*unpack=*/false, shape, transfer.address,
                            e.emitVector(reinterpret(e, words, e.b.getI32Type())),
                            /*offset=*/Value());
}

void emitTileStore(Emitter &e, TypedValue<TileType> tile, TileType slot, int64_t mostRegisters) {
  Values words = e.get(tile);
  for (const Transfer &transfer :
       listTransfers(e, slot, tile.getType().getDistribution(), mostRegisters))
    emitStore(e, transfer, ArrayRef(words).slice(transfer.firstRegister, transfer.registers));
}

} // namespace

void emit(Emitter &e, ReadOp op) {
  emitFenceAfterSync(e);
  Values words;
  for (const Transfer &transfer :
       listTransfers(e, op.getSource().getType(), op.getType().getDistribution(),
                     chooseTransferRegisters(op)))
    words.append(emitLoad(e, transfer));
  e.set(op, awaitLoads(e, words));
}

void emit(Emitter &e, WriteOp op) {
  emitFenceAfterSync(e);
  emitTileStore(e, op.getTile(), op.getSlot().getType(), chooseTransferRegisters(op));
  NVVM::Tcgen05WaitOp::create(e.b, NVVM::Tcgen05WaitKind::STORE);
}

/// The columns that the new tile leaves alone are read last, into the registers that it had.
void emit(Emitter &e, SwapOp op) {
  TileType slot = op.getSlot().getType();
  TileType tile = op.getTile().getType();
  int64_t overwritten = tile.getColumns() * getElementBytes(tile.getElementType()) / 4;
  SmallVector<Transfer> transfers =
      listTransfers(e, slot, op.getType().getDistribution(), kSwappingRegisters);
  Values elements(transfers.back().firstRegister + transfers.back().registers);
  auto read = [&](bool readsOverwritten) {
    Values words;
    SmallVector<int64_t> registers;
    for (const Transfer &transfer : transfers) {
      if ((transfer.column < overwritten) != readsOverwritten)
        continue;
      words.append(emitLoad(e, transfer));
      llvm::append_range(registers, llvm::seq(transfer.firstRegister,
                                              transfer.firstRegister + transfer.registers));
    }
    for (auto [index, element] : llvm::zip(registers, awaitLoads(e, words)))
      elements[index] = element;
  };

  emitFenceAfterSync(e);
  read(/*readsOverwritten=*/true);
  emitTileStore(e, op.getTile(), tile.withLayout(slot.getLayout()), kSwappingRegisters);
  read(/*readsOverwritten=*/false);
  NVVM::Tcgen05WaitOp::create(e.b, NVVM::Tcgen05WaitKind::STORE);
  e.set(op, elements);
}

void emit(Emitter &e, CorrectOp op) {
  emitFenceAfterSync(e);
  Values factors = e.get(op.getFactors());
  e.emitIf(emitAnyDiffersFromOne(e, factors), [&] {
    for (const Transfer &transfer :
         listTransfers(e, op.getSlot().getType(), op.getFactors().getType().getDistribution(),
                       kCorrectionRegisters)) {
      Values elements = awaitLoads(e, emitLoad(e, transfer));
      for (auto [index, element] : llvm::enumerate(elements))
        element = Real(e.b, element) * factors[2 * transfer.block + index / 2 % 2];
      emitStore(e, transfer, elements);
    }
    NVVM::Tcgen05WaitOp::create(e.b, NVVM::Tcgen05WaitKind::STORE);
  });
}

void emitAllocation(Emitter &e, KernelOp kernel) {
  e.emitIf(e.getWarp().equals(0), [&] {
    NVVM::Tcgen05AllocOp::create(e.b,
                                 e.getShared(static_cast<int64_t>(*kernel.getSharedBytes()) - 4),
                                 constantI32(e.b, kTensorMemoryColumns), getGroup(e));
    NVVM::Tcgen05RelinquishAllocPermitOp::create(e.b, getGroup(e));
  });
  emitFenceBeforeSync(e);
  e.emitSyncBlocks();
}

void emitDeallocation(Emitter &e, bool hasFirstWarp) {
  emitFenceBeforeSync(e);
  e.emitSyncBlocks();
  if (!hasFirstWarp)
    return;
  e.emitIf(e.getWarp().equals(0), [&] {
    emitFenceAfterSync(e);
    NVVM::Tcgen05DeallocOp::create(e.b, e.toPointer(constantI32(e.b, 0), kTensorMemorySpace),
                                   constantI32(e.b, kTensorMemoryColumns), getGroup(e));
  });
}

} // namespace kiln::compiler::sm100
