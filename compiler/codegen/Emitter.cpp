#include "compiler/codegen/Emitter.h"

#include "compiler/codegen/Bits.h"
#include "compiler/codegen/Lowerings.h"
#include "compiler/support/Regions.h"
#include "compiler/support/Roles.h"
#include "dialect/Layout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace kiln::ir;

namespace kiln::compiler {

bool isPacked(TileType tile) {
  ArrayRef<Digit> digits = tile.getDistribution().getRegisters();
  return getElementBytes(tile.getElementType()) == 2 && !digits.empty() &&
         digits.front() == Digit{2, {0, 1}};
}

Type getLoweredType(Type element) {
  return isFloat8(element) ? IntegerType::get(element.getContext(), 8) : element;
}

Scalar isFirstCopy(Scalar number, ArrayRef<Digit> digits) {
  Scalar isFirst = constantBool(number.getBuilder(), true);
  for (const Digit &digit : digits) {
    if (digit.stride == Offset{})
      isFirst = isFirst & (number % digit.extent).equals(0);
    number = number / digit.extent;
  }
  return isFirst;
}

/// The types of the values that stand for `originals`.
static SmallVector<Type> lowerTypes(TypeRange originals) {
  SmallVector<Type> types;
  for (Type type : originals) {
    auto state = dyn_cast<SoftmaxType>(type);
    TileType tile = state ? state.getVector() : dyn_cast<TileType>(type);
    if (!tile) {
      types.push_back(type);
      continue;
    }
    if (tile.isShared()) { // It is a slot that a loop carries.
      types.append(2, LLVM::LLVMPointerType::get(type.getContext(), kSharedSpace));
      continue;
    }
    int64_t count = countValues(tile.getDistribution().getRegisters());
    bool isByteOperand =
        tile.getDistribution().getRegisters().take_front() == ArrayRef(Digit{4, {0, 1}});
    if (isPacked(tile) || isByteOperand)
      types.append(count * getElementBytes(tile.getElementType()) / 4,
                   IntegerType::get(type.getContext(), 32));
    else
      types.append(state ? 2 * count : count, getLoweredType(tile.getElementType()));
  }
  return types;
}

Emitter::Emitter(LLVM::LLVMFuncOp function, Signature &signature, ScheduleAttr schedule)
    : b(ImplicitLocOpBuilder::atBlockEnd(function.getLoc(), &function.getBody().front())),
      signature(signature), schedule(schedule), function(function) {
  Scalar thread(b, NVVM::ThreadIdXOp::create(b, b.getI32Type()));
  lane = thread % kWarpSize;
  // Coming from a shuffle, the number is provably uniform, so what is computed from it can live in
  // the uniform registers from which wgmma takes its descriptors.
  warp = emitFromFirstLane(thread / kWarpSize);
}

void Emitter::emitBlock(Block &block) {
  llvm::SaveAndRestore outside(hasWaited);
  for (Operation &op : block) {
    if (hasFailed || op.hasTrait<OpTrait::IsTerminator>())
      return;
    b.setLoc(op.getLoc());
    if (!hasWaited && needsPreviousKernel(op))
      emitLaunchWait(*this);
    emitOp(op);
  }
}

void Emitter::emitOp(Operation &op) {
  if ((!schedule.hasProducer() && sm80::emitOp(*this, op)) ||
      (schedule.hasTensorMemory() && sm100::emitOp(*this, op)))
    return;
  if (auto choice = dyn_cast<arith::SelectOp>(op); choice && getTileType(choice))
    return emitTileSelect(*this, choice);
  llvm::TypeSwitch<Operation *>(&op)
      .Case([](IndexOp) { /* Its map has set it. */ })
      .Case<BoxesOp, CutOp, GatherOp>([](auto) { /* Loads and stores look through these. */ })
      .Case([&](scf::IfOp branch) { emitBranch(branch); })
      .Case([&](scf::WhileOp loop) { emitLoop(loop); })
      .Case<AcquireOp, AsyncCopyOp, AsyncMmaOp, AsyncStoreOp, AtomicOp, AwaitOp, BlockOp, BufferOp,
            ChannelOp, CheckedOp, ColumnWindowOp, CommitOp, ContainsOp, DirectLoadOp, DrawTicketOp,
            ExtentOp, FindFirstOp, InsertOp, LoadableOp, LookupOp, MapOp, PackOp, PassTurnOp,
            PermuteColumnsOp, PlanAddOp, PlanLoadOp, PlanLookupOp, PlanSetOp, PlanSizeOp,
            PlanStoreOp, ReadOp, ReceiveOp, ReleaseOp, RescaleOp, PrefixSumOp, PrintOp, ReduceOp,
            ScatterOp, SendOp, SliceOp, SoftmaxFinishOp, SoftmaxInitOp, SoftmaxStepOp, StoreOp,
            TakeTurnOp, ToScalarOp, WaitOp, WarpRoleOp, WriteOp>(
          [&](auto known) { emit(*this, known); })
      .Default([&](Operation *scalar) { emitScalarOp(*this, *scalar); });
}

Values Emitter::get(Value value) {
  if (auto found = values.find(value); found != values.end())
    return found->second;
  // After an error, a stand-in keeps the builder going until the error is returned.
  if (hasFailed)
    return llvm::map_to_vector(lowerTypes(value.getType()),
                               [&](Type type) -> Value { return LLVM::PoisonOp::create(b, type); });
  return {signature.getScalar(value)};
}

Values Emitter::getAll(ValueRange originals) {
  Values all;
  for (Value value : originals)
    all.append(get(value));
  return all;
}

void Emitter::setAll(ValueRange originals, ValueRange lowered) {
  for (Value value : originals) {
    size_t count = lowerTypes(value.getType()).size();
    set(value, lowered.take_front(count));
    lowered = lowered.drop_front(count);
  }
}

void Emitter::emitBranch(scf::IfOp op) {
  bool givesBits = findsMask(op);
  SmallVector<Type> types =
      givesBits ? SmallVector<Type>(countWords(getTileType(op.getResult(0))), b.getI32Type())
                : lowerTypes(op.getResultTypes());
  auto branch = scf::IfOp::create(b, types, getScalar(op.getCondition()),
                                  /*addThenBlock=*/false, /*addElseBlock=*/false);
  for (auto [from, to] : llvm::zip(op->getRegions(), branch->getRegions())) {
    if (from.empty())
      continue;
    OpBuilder::InsertionGuard guard(b);
    b.createBlock(&to);
    emitBlock(from.front());
    // LLVM would let the lanes that were not elected jump straight to this branch's end. To ptxas,
    // all that the branch sets would then differ by lane, and no loop that uses it would converge.
    // In other roles and schedules than these, preventing that makes some kernels spill.
    if (!to.getOps<NVVM::ElectSyncOp>().empty() && runsIn(op, Role::Producer) &&
        schedule.getEarlyMmas() == 0 && !schedule.hasTensorMemory())
      emitAsm("", {}, {}, {});
    ValueRange results = from.front().getTerminator()->getOperands();
    scf::YieldOp::create(b, givesBits ? getBits(*this, results.front()) : getAll(results));
  }
  if (!givesBits)
    return setAll(op.getResults(), branch.getResults());
  Value tile = op.getResult(0);
  deferBits(*this, tile, branch.getResults());
  set(tile, llvm::map_to_vector(llvm::seq(lowerTypes(tile.getType()).size()), getElementFn(tile)));
}

void Emitter::emitLoop(scf::WhileOp op) {
  auto outerExits = std::exchange(loopExits, {});
  auto loop = scf::WhileOp::create(
      b, lowerTypes(op.getResultTypes()), getAll(op.getInits()),
      [&](OpBuilder &, Location, ValueRange arguments) {
        setAll(op.getBeforeArguments(), arguments);
        emitBlock(*op.getBeforeBody());
        scf::ConditionOp condition = op.getConditionOp();
        scf::ConditionOp::create(b, getScalar(condition.getCondition()),
                                 getAll(condition.getArgs()));
      },
      [&](OpBuilder &, Location, ValueRange arguments) {
        setAll(op.getAfterArguments(), arguments);
        emitBlock(*op.getAfterBody());
        // A role's loops are the same for all its lanes; a planner's are not.
        if (op->getParentOfType<WarpRoleOp>())
          emitReconverge();
        scf::YieldOp::create(b, getAll(op.getYieldOp().getOperands()));
      });
  setAll(op.getResults(), loop.getResults());
  for (const auto &action : std::exchange(loopExits, std::move(outerExits)))
    action();
}

Values Emitter::unpack(ValueRange words, Type element) {
  Values elements;
  for (Value word : words)
    elements.append(emitMembers(LLVM::BitcastOp::create(b, VectorType::get(2, element), word)));
  return elements;
}

Value Emitter::emitVector(ValueRange elements) {
  Value vector =
      LLVM::PoisonOp::create(b, VectorType::get(std::ssize(elements), elements[0].getType()));
  for (auto [index, element] : llvm::enumerate(elements))
    vector = LLVM::InsertElementOp::create(b, vector, element,
                                           constantI32(b, static_cast<int64_t>(index)));
  return vector;
}

Values Emitter::emitMembers(Value aggregate) {
  Values members;
  if (auto vector = dyn_cast<VectorType>(aggregate.getType()))
    for (int64_t index = 0; index < vector.getNumElements(); ++index)
      members.push_back(LLVM::ExtractElementOp::create(b, aggregate, constantI32(b, index)));
  else
    for (int64_t index :
         llvm::seq(std::ssize(cast<LLVM::LLVMStructType>(aggregate.getType()).getBody())))
      members.push_back(LLVM::ExtractValueOp::create(b, aggregate, index));
  return members;
}

Values Emitter::getElements(Value tile) {
  auto type = cast<TileType>(tile.getType());
  return isPacked(type) ? unpack(get(tile), type.getElementType()) : get(tile);
}

ElementFn Emitter::getElementFn(Value tile) {
  if (auto found = deferred.find(tile); found != deferred.end())
    return found->second;
  return [elements = getElements(tile)](size_t index) { return elements[index]; };
}

void Emitter::setElements(Value tile, ValueRange elements) {
  auto type = cast<TileType>(tile.getType());
  if (!isPacked(type))
    return set(tile, elements);
  Values words;
  for (size_t index = 0; index < elements.size(); index += 2)
    words.push_back(
        LLVM::BitcastOp::create(b, b.getI32Type(), emitVector(elements.slice(index, 2))));
  set(tile, words);
}

static Scalar sumDigits(Scalar number, ArrayRef<Digit> digits, int64_t Offset::*axis) {
  Scalar sum = number.constant(0);
  for (const Digit &digit : digits) {
    if (digit.stride.*axis != 0)
      sum = sum + number % digit.extent * (digit.stride.*axis);
    number = number / digit.extent;
  }
  return sum;
}

Scalar Emitter::isFirstWarp(Operation *op) {
  if (runsIn(op, Role::Producer))
    return constantBool(b, true);
  if (runsIn(op, Role::Copier))
    return (getWarp() % countCopiers(op->getParentOfType<KernelOp>())).equals(0);
  return getWarp().equals(0);
}

Scalar Emitter::getRank() {
  return schedule.getBlocks() == 1 ? constantI32(b, 0)
                                   : Scalar(b, NVVM::ClusterId::create(b, b.getI32Type()));
}

Scalar Emitter::getLayoutWarp() {
  int64_t warps = schedule.getConsumers() * kWarpgroupWarps;
  return schedule.getBlocks() == 1 ? getWarp() : getWarp() % warps + getRank() * warps;
}

Scalar Emitter::getWarpRow(DistributedAttr layout) {
  return sumDigits(getLayoutWarp(), layout.getWarps(), &Offset::row);
}

Scalar Emitter::getWarpColumn(DistributedAttr layout) {
  return sumDigits(getLayoutWarp(), layout.getWarps(), &Offset::column);
}

std::pair<Scalar, Scalar> Emitter::getThreadOrigin(DistributedAttr layout) {
  return {getWarpRow(layout) + sumDigits(getLane(), layout.getLanes(), &Offset::row),
          getWarpColumn(layout) + sumDigits(getLane(), layout.getLanes(), &Offset::column)};
}

Scalar Emitter::holdsFirstCopy(DistributedAttr layout) {
  return isFirstCopy(getLane(), layout.getLanes()) &
         isFirstCopy(getLayoutWarp(), layout.getWarps());
}

Scalar Emitter::getExtent(Value tensor, int64_t dim) {
  int64_t extent = cast<GlobalType>(tensor.getType()).getShape()[dim];
  return ShapedType::isDynamic(extent) ? Scalar(b, signature.getExtent(tensor, dim))
                                       : constantI32(b, extent);
}

Value Emitter::getShared(int64_t bytes) {
  auto type = LLVM::LLVMPointerType::get(b.getContext(), kSharedSpace);
  return advance(LLVM::AddressOfOp::create(b, type, kSharedSymbol), bytes);
}

Value Emitter::advance(Value pointer, Scalar::Operand bytes) {
  if (!bytes.value && bytes.number == 0)
    return pointer;
  LLVM::GEPArg offset =
      bytes.value ? LLVM::GEPArg(bytes.value) : static_cast<int32_t>(bytes.number);
  return LLVM::GEPOp::create(b, pointer.getType(), b.getI8Type(), pointer, offset);
}

Value Emitter::toPointer(Value address, unsigned space) {
  return LLVM::IntToPtrOp::create(b, LLVM::LLVMPointerType::get(b.getContext(), space), address);
}

Value Emitter::createVariable() {
  auto entry = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), &function.getBody().front());
  Value variable = LLVM::AllocaOp::create(entry, LLVM::LLVMPointerType::get(b.getContext()),
                                          b.getI32Type(), constantI32(entry, 1));
  LLVM::StoreOp::create(entry, constantI32(entry, 0), variable);
  return variable;
}

Value Emitter::getVariable(Value key, int number) {
  Value &variable = variables[{key, number}];
  if (!variable)
    variable = createVariable();
  return variable;
}

void Emitter::emitPostponed() {
  postponed.front()();
  postponed.pop_front();
}

void Emitter::emitIf(Value condition, function_ref<void()> body) {
  auto branch = scf::IfOp::create(b, condition, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(branch.thenYield());
  body();
}

void Emitter::emitIfElected(function_ref<void()> body) {
  if (!abilities.electsLanes)
    return emitIf(getLane().equals(0), body);
  emitIf(NVVM::ElectSyncOp::create(b, b.getI1Type(), /*membermask=*/Value()), body);
}

void Emitter::emitSyncWarp() { NVVM::SyncWarpOp::create(b, constantI32(b, -1)); }

void Emitter::emitSyncBlocks() {
  if (schedule.getBlocks() == 1) {
    NVVM::Barrier0Op::create(b);
    return;
  }
  NVVM::ClusterArriveOp::create(b, /*aligned=*/b.getUnitAttr());
  NVVM::ClusterWaitOp::create(b, /*aligned=*/b.getUnitAttr());
}

static Value emitShuffle(NVVM::ShflKind kind, Value value, Scalar lane) {
  return NVVM::ShflOp::create(lane.getBuilder(), value.getType(), lane.constant(-1), value, lane,
                              lane.constant(kWarpSize - 1), kind,
                              /*return_value_and_is_valid=*/nullptr);
}

Value Emitter::emitButterfly(Value value, int64_t mask) {
  return emitShuffle(NVVM::ShflKind::bfly, value, constantI32(b, mask));
}

Value Emitter::emitFromLaterLane(Value value, int64_t distance) {
  return emitShuffle(NVVM::ShflKind::down, value, constantI32(b, distance));
}

Value Emitter::emitFromLane(Value value, Scalar lane) {
  return emitShuffle(NVVM::ShflKind::idx, value, lane);
}

Scalar Emitter::emitAnyLane(Value condition) {
  return {b, NVVM::VoteSyncOp::create(b, b.getI1Type(), constantI32(b, -1), condition,
                                      NVVM::VoteSyncKind::any)};
}

Value Emitter::emitIntrinsic(StringRef name, Type result, ValueRange arguments) {
  return LLVM::CallIntrinsicOp::create(b, result, b.getStringAttr(name), arguments).getResults();
}

Values Emitter::emitAsm(StringRef text, TypeRange outputs, ValueRange tied, ValueRange inputs) {
  auto letterOf = [](Type type) { return type.isF32() ? "f" : type.isInteger(64) ? "l" : "r"; };
  SmallVector<std::string> constraints;
  for (Type type : outputs)
    constraints.push_back(std::string("=") + letterOf(type));
  for (Type type : inputs.getTypes())
    constraints.emplace_back(letterOf(type));
  for (size_t index = 0; index < tied.size(); ++index)
    constraints.push_back(std::to_string(index));

  SmallVector<Type, 1> type(outputs.take_front());
  if (outputs.size() > 1)
    type.front() = LLVM::LLVMStructType::getLiteral(b.getContext(), llvm::to_vector(outputs));
  auto call = LLVM::InlineAsmOp::create(b, type, llvm::to_vector(llvm::concat<Value>(inputs, tied)),
                                        text, llvm::join(constraints, ","),
                                        /*has_side_effects=*/true, /*is_align_stack=*/false,
                                        LLVM::TailCallKind::None,
                                        /*asm_dialect=*/nullptr, /*operand_attrs=*/nullptr);
  return outputs.size() <= 1 ? Values(call.getResults()) : emitMembers(call.getRes());
}

Values Emitter::pin(ValueRange registers) {
  return registers.empty() ? Values() : emitAsm("", registers.getTypes(), registers, {});
}

/// PTX has no fence for the scheduler. But a profiler's event costs one issue slot, and is kept in
/// order.
void Emitter::emitSchedulingFence() {
  NVVM::PMEventOp::create(b, /*maskedEventId=*/nullptr, /*eventId=*/b.getI32IntegerAttr(0));
}

} // namespace kiln::compiler
