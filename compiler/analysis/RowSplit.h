#pragma once

#include "dialect/Layout.h"

namespace kiln::compiler {

/// How a kernel's matrices are dealt to its consumers, if they have rows enough for them all.
///
/// Each warpgroup takes MMAs of 64 rows by itself, except in tensor memory, where only one of 128
/// rows runs at the full rate. There a warpgroup takes such MMAs alone if every matrix is tall
/// enough, and else two share each.
ir::RowSplit splitRows(ir::KernelOp kernel);

/// Whether each thread holds whole rows, in place of an MMA's layout. That suits a kernel that only
/// does scalar work on tall, narrow tiles, where an MMA's layout would have four lanes repeat the
/// work of two rows.
bool holdsRowsInThreads(ir::KernelOp kernel);

/// The least shape that covers this one and that the consumers can hold in registers.
ir::Offset padShape(ir::ScheduleAttr schedule, ir::Offset shape);

} // namespace kiln::compiler
