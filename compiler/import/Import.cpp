// Traced scalars are i1, i64, f32 and f64. The dialect's positions are i32 and its elements have
// their tensor's type, so each is widened where it enters scalar code and narrowed where it leaves.

#include "compiler/import/Import.h"

#include "compiler/import/Defaults.h"
#include "compiler/import/Products.h"
#include "compiler/import/Scalars.h"
#include "dialect/Dialect.h"
#include "dsl/schedule.h"

#include <kiln/error.h>

#include "mlir/AsmParser/AsmParser.h"

namespace kiln::compiler {
namespace {

using mlir::SmallVector;
using mlir::Type;
using mlir::Value;
using mlir::ValueRange;
using trace::Node;
using trace::NodePtr;
using trace::Op;
using Kind = trace::Type::Kind;

class Importer {
public:
  Importer(const trace::Kernel &kernel, Target target, mlir::ModuleOp module)
      : kernel(kernel), order(kernel), abilities(ir::getAbilities(facts_of(target).sm)),
        b(module.getLoc(), module.getBodyRegion()) {}

  ir::KernelOp importKernel() {
    b.setLoc(locationOf(kernel.body->statements.front()->where));
    auto op = ir::KernelOp::create(b, kernel.name, ir::ScheduleAttr());
    parameters = b.createBlock(&op.getRegion());
    for (const trace::Parameter &parameter : kernel.parameters)
      parameters->addArgument(typeOf(parameter), locationOf(parameter.location));
    SmallVector<int32_t> settled;
    for (auto [index, parameter] : llvm::enumerate(kernel.parameters))
      if (parameter.is_settled)
        settled.push_back(static_cast<int32_t>(index));
    if (!settled.empty())
      op.setSettled(settled);
    importNodes(*kernel.body);
    return op;
  }

private:
  mlir::Location locationOf(const Where &where) {
    return mlir::FileLineColLoc::get(b.getContext(), where.file_name(), where.line(),
                                     where.column());
  }

  Type typeOf(const trace::Parameter &parameter) {
    Type element = importDType(b, parameter.dtype);
    if (parameter.kind == trace::Parameter::Kind::scalar)
      return element;
    auto shape = llvm::map_to_vector(parameter.extents, [](std::optional<int64_t> extent) {
      return extent.value_or(mlir::ShapedType::kDynamic);
    });
    return ir::GlobalType::get(shape, element);
  }

  Type typeOf(const Node &node) {
    const trace::Type &type = node.type;
    Type element = importDType(b, type.dtype);
    if (type.kind == Kind::scalar)
      return element;
    if (type.kind == Kind::tiles)
      return ir::TilesType::get(b.getContext(), type.columns);
    auto tile = ir::TileType::get(type.rows, type.columns, element);
    return type.kind == Kind::softmax ? Type(ir::SoftmaxType::get(tile)) : tile;
  }

  static ir::Axis axisOf(const Node &node) {
    return node.integer() == 0 ? ir::Axis::Row : ir::Axis::Column;
  }

  SmallVector<Value> valuesOf(llvm::ArrayRef<NodePtr> nodes) {
    return llvm::map_to_vector(nodes,
                               [&](const NodePtr &node) { return values[node.get()].front(); });
  }

  Value position(Value integer) { return resize(b, integer, b.getI32Type()); }

  SmallVector<Value> positions(ValueRange integers) {
    return llvm::map_to_vector(integers, [&](Value integer) { return position(integer); });
  }

  void define(const Node &node, ValueRange results) {
    SmallVector<Value, 1> widened(results);
    if (node.type.kind == Kind::scalar)
      widened.front() = resize(b, widened.front(), typeOf(node));
    values[&node] = std::move(widened);
  }

  void importNodes(const trace::Region &region) {
    for (const Node *node : order.of(region)) {
      b.setLoc(locationOf(node->where));
      define(*node, importNode(*node));
    }
  }

  /// Fills the region of `op` from that of `node`, and returns the results of `op`.
  SmallVector<Value> withRegion(mlir::Operation *op, const Node &node, mlir::TypeRange arguments) {
    mlir::OpBuilder::InsertionGuard guard(b);
    mlir::Region &region = op->getRegion(0);
    mlir::Block *block = region.empty() ? b.createBlock(&region) : &region.front();
    b.setInsertionPointToEnd(block);
    for (auto [argument, type] : llvm::zip_equal(node.region->arguments, arguments))
      define(*argument, block->addArgument(type, op->getLoc()));
    importNodes(*node.region);

    b.setLoc(op->getLoc());
    SmallVector<Value> results = valuesOf(node.region->results);
    if (node.op == Op::map)
      results.front() = resize(b, results.front(), importDType(b, node.type.dtype));
    if (node.op != Op::work_loop)
      ir::YieldOp::create(b, results);
    return op->getResults();
  }

  SmallVector<Value> importBranch(const Node &node, Value condition, ValueRange otherwise) {
    auto branch = mlir::scf::IfOp::create(b, otherwise.getTypes(), condition,
                                          /*addThenBlock=*/true, /*addElseBlock=*/true);
    mlir::OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.elseBlock());
    mlir::scf::YieldOp::create(b, otherwise);
    b.setInsertionPointToStart(branch.thenBlock());
    importNodes(*node.region);
    mlir::scf::YieldOp::create(b, valuesOf(node.region->results));
    return branch.getResults();
  }

  /// A window of the size of `part`, from the constants that are the node's last two operands.
  ir::WindowAttr windowOf(const Node &node, const Node &part) {
    const auto corner = llvm::ArrayRef(node.operands).take_back(2);
    return ir::WindowAttr::get(b.getContext(), ir::Offset{part.type.rows, part.type.columns},
                               ir::Offset{corner[0]->integer(), corner[1]->integer()});
  }

  Value importParameter(const Node &node) {
    size_t index = trace::parameter_index(kernel, node);
    if (const std::optional<trace::Number> &constant = kernel.parameters[index].constant)
      return importNumber(b, *constant, typeOf(node));
    return parameters->getArgument(index);
  }

  SmallVector<Value> importNode(const Node &node) {
    const SmallVector<Value> operands = valuesOf(node.operands);
    const ValueRange x = operands;
    const Type i32 = b.getI32Type();
    switch (node.op) {
    case Op::constant:
      return {importNumber(b, node.value, typeOf(node))};
    case Op::parameter:
      return {importParameter(node)};
    case Op::argument:
      break;
    case Op::result:
      return {values[node.operands[0].get()][node.integer()]};
    case Op::scalar:
      return {importScalarOp(b, node, x)};
    case Op::lookup:
      return {ir::LookupOp::create(b, importDType(b, node.operands[0]->type.dtype), x[0],
                                   x.drop_front())};
    case Op::contains: {
      const SmallVector<Value> last = valuesOf(node.operands[0]->operands);
      return {ir::ContainsOp::create(b, b.getI1Type(), last[0], ValueRange(last).drop_front(), x[1],
                                     x[1])};
    }
    case Op::extent:
      return {ir::ExtentOp::create(b, i32, x[0], node.integer())};
    case Op::index:
      return {ir::IndexOp::create(b, i32, axisOf(node))};
    case Op::checked:
      return {ir::CheckedOp::create(b, x[0].getType(), x[0], x[1], x[2], x.drop_front(3))};
    case Op::find_first:
      return withRegion(ir::FindFirstOp::create(b, i32, position(x[0])), node, i32);
    case Op::cut:
      return {ir::CutOp::create(b, x[0], position(x[1]))};
    case Op::boxes: {
      const auto [grid, box] = trace::order_of(node);
      return {ir::BoxesOp::create(b, x[0], llvm::ArrayRef(box.begin(), box.end()),
                                  llvm::ArrayRef(grid.begin(), grid.end()))};
    }
    case Op::gather:
      return {ir::GatherOp::create(b,
                                   ir::getGatheredType(llvm::cast<ir::GlobalType>(x[0].getType())),
                                   x[0], x.drop_front().drop_back(), x.back(), node.integer())};
    case Op::load:
      if (order.is_ordered_load(node))
        return {ir::DirectLoadOp::create(b, typeOf(node), x[0], positions(x.drop_front()),
                                         /*ordered=*/true, /*window=*/nullptr)};
      return {ir::LoadOp::create(b, typeOf(node), x[0], positions(x.drop_front()))};
    case Op::store:
      ir::StoreOp::create(b, x[0], x[1], positions(x.drop_front(2)), node.integer() != 0,
                          /*window=*/nullptr);
      return {};
    case Op::atomic: {
      Value amount = position(x[0]);
      return {ir::AtomicOp::create(b, i32,
                                   node.integer() == 0 ? ir::Update::Add : ir::Update::Count,
                                   amount, x[1], positions(x.drop_front(2)))};
    }
    case Op::scatter:
      ir::ScatterOp::create(b, node.integer() == 0 ? ir::Combine::Add : ir::Combine::MaxAbs, x[0],
                            x[1], x.drop_front(2), ir::Variance::Element);
      return {};
    case Op::reduce:
      return {ir::ReduceOp::create(
          b, typeOf(node), node.integer() == 0 ? ir::Reduction::Sum : ir::Reduction::Max, x[0])};
    case Op::prefix_sum:
      return {ir::PrefixSumOp::create(b, x[0], axisOf(node))};
    case Op::print:
      ir::PrintOp::create(b, x[0], x[1], /*window=*/nullptr);
      return {};
    case Op::map: {
      auto elements = llvm::map_to_vector(
          node.operands, [&](const NodePtr &tile) { return importDType(b, tile->type.dtype); });
      return withRegion(ir::MapOp::create(b, typeOf(node), x), node, elements);
    }
    case Op::branch:
      return importBranch(node, x[0], x.drop_front());
    case Op::to_scalar:
      return {ir::ToScalarOp::create(b, x[0])};
    case Op::slice:
      return {ir::SliceOp::create(b, typeOf(node), x[0], windowOf(node, node))};
    case Op::insert:
      return {ir::InsertOp::create(b, x[0], x[1], windowOf(node, *node.operands[0]))};
    case Op::permute: {
      auto sources = llvm::map_to_vector(llvm::drop_begin(node.operands),
                                         [](const NodePtr &source) { return source->integer(); });
      return {ir::PermuteColumnsOp::create(b, x[0], sources)};
    }
    case Op::transpose:
      return {ir::TransposeOp::create(b, typeOf(node), x[0])};
    case Op::dot:
      return {importProduct(b, abilities.multiplier, llvm::cast<ir::TileType>(typeOf(node)), x[0],
                            x[1], x.size() > 2 ? x[2] : Value())};
    case Op::softmax_init:
      return {ir::SoftmaxInitOp::create(b, typeOf(node))};
    case Op::softmax_step: {
      const bool byRow = node.operands[2]->type.kind == Kind::tile;
      Value scale = byRow ? importNumber(b, 1.0, b.getF32Type()) : x[2];
      return ir::SoftmaxStepOp::create(b, x[0], x[1], scale, byRow ? x[2] : Value(), node.integer())
          .getResults();
    }
    case Op::softmax_finish:
      return ir::SoftmaxFinishOp::create(b, x[0]).getResults();
    case Op::visible_tiles: {
      SmallVector<Value> at = positions(x.drop_back());
      return withRegion(ir::VisibleTilesOp::create(b, typeOf(node), node.integer(), at[0], at[1],
                                                   at[2], node.operands.back()->integer() != 0),
                        node, {i32, i32});
    }
    case Op::within: {
      SmallVector<Value> limits = positions(x.drop_front());
      return {ir::WithinOp::create(b, x[0], limits[0], limits[1])};
    }
    case Op::visible_count:
      return {ir::VisibleCountOp::create(b, i32, x[0])};
    case Op::nth_visible:
      return {ir::NthVisibleOp::create(b, i32, x[0], position(x[1]))};
    case Op::mask: {
      SmallVector<Value> at = positions(x.slice(1, 3));
      Value fill = resize(b, x[5], importDType(b, node.type.dtype));
      return withRegion(ir::MaskOp::create(b, x[0], at[0], at[1], at[2], x[4], fill), node,
                        {i32, i32});
    }
    case Op::tile_loop: {
      const ValueRange state = x.drop_front();
      SmallVector<Type> arguments{i32, b.getI1Type()};
      llvm::append_range(arguments, state.getTypes());
      return withRegion(ir::TileLoopOp::create(b, state.getTypes(), x[0], state), node, arguments);
    }
    case Op::work_loop: {
      SmallVector<Value> counts = positions(x.drop_front());
      return withRegion(ir::WorkLoopOp::create(b, counts, position(x[0])), node,
                        ValueRange(counts).getTypes());
    }
    }
    llvm_unreachable("arguments are defined with their region");
  }

  const trace::Kernel &kernel;
  trace::EmissionOrder order;
  ir::Abilities abilities;
  mlir::ImplicitLocOpBuilder b;
  mlir::Block *parameters = nullptr;
  llvm::DenseMap<const Node *, SmallVector<Value, 1>> values;
};

/// Going through the attribute's own parser leaves its fields and their defaults in one place.
ir::ScheduleAttr importSchedule(const Schedule &schedule, Target target,
                                mlir::MLIRContext &context) {
  std::string text = "#kiln.schedule<sm = " + std::to_string(facts_of(target).sm) +
                     trace::compiler_options(schedule) + ">";
  if (auto attribute =
          llvm::dyn_cast_if_present<ir::ScheduleAttr>(mlir::parseAttribute(text, &context)))
    return attribute;
  throw Error(ErrorKind::schedule,
              "the compiler does not accept the schedule " + schedule.to_string());
}

} // namespace

mlir::OwningOpRef<mlir::ModuleOp> importTrace(const trace::Kernel &kernel, const Schedule &schedule,
                                              Target target, mlir::MLIRContext &context) {
  context.loadDialect<ir::KilnDialect>();
  mlir::OwningOpRef module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  ir::KernelOp op = Importer(kernel, target, *module).importKernel();
  op.setScheduleAttr(
      importSchedule(schedule.with_defaults(suggestSchedule(op, target)), target, context));
  return module;
}

} // namespace kiln::compiler
