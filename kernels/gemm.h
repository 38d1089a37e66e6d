#pragma once

#include <kiln/gemm.h>

namespace kiln::kernels {

/// Traces "out" = epilogue("a" "b"^T).
void gemm(const Epilogue &epilogue, DType dtype, const Schedule &schedule);

} // namespace kiln::kernels
