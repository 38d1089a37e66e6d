#pragma once

// What kiln-specialize-warps makes of the ops on tensor memory. The issuer owns every tile there.
// Another role gets one as a *loan*: the issuer hands it over a channel, and before its columns are
// used again, *drains* their channels, which is to wait until every borrower has released them.
//
//                    issuer          borrower
//   kiln.mma         drain, issue
//   kiln.read        drain, lend     wait, read
//   kiln.deposit     drain, lend     wait, write
//   both, in a row   drain, lend     wait, swap       if they have the same columns
//   kiln.rescale     drain, lend     wait, correct
//
// The borrowers are the consumers. With `correction`, correctors rescale instead, and the consumers
// send them the factors. A loan that follows an MMA on its columns is made at once after that MMA.
//
// The ISA keeps two MMAs in order only if they have the same accumulator. So before an MMA
// overwrites columns that other tiles use too, the issuer waits for its earlier MMAs, by a loan to
// itself.

#include "dialect/Dialect.h"

#include "mlir/IR/IRMapping.h"

namespace kiln::compiler {

class Loans {
public:
  /// Declares the tiles and their channels.
  explicit Loans(ir::KernelOp kernel);

  /// The roles that have a part in `op`: none, unless it touches tensor memory.
  llvm::SmallVector<ir::Role> listRoles(mlir::Operation *op) const;
  bool needs(ir::Role role) const;

  /// Emits one role's part in `op`, and says whether it is an op on tensor memory.
  bool copy(mlir::ImplicitLocOpBuilder &b, mlir::Operation *op, ir::Role role,
            mlir::IRMapping &mapping);

private:
  /// A range of columns, and the tiles that take turns in it.
  struct Columns {
    llvm::DenseMap<mlir::Type, mlir::Value> buffers;
    llvm::MapVector<std::pair<mlir::Type, ir::Role>, mlir::Value> channels;
    mlir::Value factors;
    /// The issuer's latest op on the columns, if that is an MMA.
    ir::IssueOp latestMma;
  };

  Columns &getColumns(ir::TileType tile) { return columnsAt[tile.getLayout()]; }
  /// The role that borrows the tile of `op`. For an MMA, that is the issuer itself.
  ir::Role getBorrower(mlir::Operation *op) const;
  void issue(mlir::ImplicitLocOpBuilder &b, ir::MmaOp mma, mlir::IRMapping &mapping);
  static void drain(mlir::ImplicitLocOpBuilder &b, const Columns &columns);
  static void lend(mlir::ImplicitLocOpBuilder &b, Columns &columns, mlir::Value channel);

  ir::Role rescaler;
  llvm::MapVector<mlir::Attribute, Columns> columnsAt;
};

} // namespace kiln::compiler
