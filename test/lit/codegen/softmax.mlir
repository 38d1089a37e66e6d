// RUN: %{to-threads} %s --split-input-file | FileCheck %s

!slot = !kiln.tile<64x8xf32, #kiln.shared<swizzle = 128>>
!scores = !kiln.tile<64x8xf32>
!column = !kiln.tile<64x1xf32>

// A thread has two columns of two rows, and four lanes share a row.
// CHECK-LABEL: @kiln_step_entry
// CHECK-DAG:  %[[LEAST:.*]] = arith.constant -3.40282347E+38
// CHECK-DAG:  %[[LIMIT:.*]] = arith.constant 0x49800000
// CHECK:      nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c1_i32
// CHECK:      nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c2_i32
// CHECK-NEXT: %[[LARGEST:.*]] = arith.maxnumf
// CHECK-NEXT: %[[SCALED:.*]] = arith.mulf %[[LARGEST]], %arg
//   The maximum starts finite, since -inf + inf would be NaN.
// CHECK-NEXT: %[[MAX:.*]] = arith.maxnumf %[[SCALED]], %[[LEAST]]
//   Under a huge maximum, the largest score is subtracted before anything is rounded.
// CHECK:      %[[SIZE:.*]] = math.absf %[[MAX]]
// CHECK-NEXT: %[[HUGE:.*]] = arith.cmpf ogt, %[[SIZE]], %[[LIMIT]]
// CHECK:      %[[FINITE:.*]] = arith.maxnumf %[[LARGEST]], %[[LEAST]]
// CHECK-NEXT: %[[BASE:.*]] = arith.select %[[HUGE]], %[[FINITE]]
// CHECK-COUNT-2: nvvm.shfl.sync bfly
// CHECK:      %[[SCORE:.*]] = arith.subf %{{.*}}, %[[BASE]]
//   A weight costs an FMA and an ex2, and the sums stay in their lanes.
// CHECK:      %[[EXPONENT:.*]] = math.fma %[[SCORE]],
// CHECK-NEXT: "llvm.nvvm.ex2.approx.ftz"(%[[EXPONENT]])
// CHECK-NOT:  nvvm.shfl
kiln.kernel @step(%out: !kiln.tensor<?x?xf32>, %n: i32, %scale: f32) schedule <consumers = 1> {
  %buffer = kiln.buffer : !slot
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %s = kiln.read %buffer : !slot -> !scores
    %fresh = kiln.softmax_init : <!column>
    %p, %rescale, %next = kiln.softmax_step %fresh, %s scale %scale : <!column>, !scores
    kiln.store %p, %out[%n, %n] : !scores, <?x?xf32>
  }
}

// -----

!slot = !kiln.tile<64x1xf32, #kiln.shared<swizzle = 0>>
!column = !kiln.tile<64x1xf32>

// Four lanes hold copies of a single column of scores, and only the first may count its weight.
// The finish adds the lanes' sums, and turns a sum of 0 into 1.
// CHECK-LABEL: @kiln_finish_entry
// CHECK-DAG:  %[[ZERO:.*]] = arith.constant 0.0
// CHECK-DAG:  %[[ONE:.*]] = arith.constant 1.0
// CHECK:      math.fma
// CHECK-NEXT: %[[WEIGHT:.*]] = llvm.call_intrinsic "llvm.nvvm.ex2.approx.ftz"
// CHECK:      arith.select %{{.*}}, %[[ZERO]], %[[WEIGHT]]
// CHECK:      nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c1_i32
// CHECK:      nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c2_i32
// CHECK-NEXT: %[[SUM:.*]] = arith.addf
// CHECK-NEXT: "llvm.nvvm.lg2.approx.f"(%[[SUM]])
// CHECK:      %[[EMPTY:.*]] = arith.cmpf oeq, %[[SUM]], %[[ZERO]]
// CHECK-NEXT: arith.select %[[EMPTY]], %[[ONE]], %[[SUM]]
kiln.kernel @finish(%out: !kiln.tensor<?x?xf32>, %n: i32, %scale: f32) schedule <consumers = 1> {
  %buffer = kiln.buffer : !slot
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %s = kiln.read %buffer : !slot -> !column
    %fresh = kiln.softmax_init : <!column>
    %p, %rescale, %next = kiln.softmax_step %fresh, %s scale %scale : <!column>, !column
    %sum, %lse, %remainder = kiln.softmax_finish %next : <!column>
    kiln.store %sum, %out[%n, %n] : !column, <?x?xf32>
  }
}

// -----

!slot = !kiln.tile<64x8xf32, #kiln.shared<swizzle = 128>>
!scores = !kiln.tile<64x8xf32>
!column = !kiln.tile<64x1xf32>

// The maximum moves only when it is beaten by 2^8, and a warp whose factors are all 1 skips them.
// After the first step, it is not even found unless an integer bound on the scores beats it.
// CHECK-LABEL: @kiln_lazy_entry
// CHECK:      %[[MARGIN:.*]] = arith.constant 5.545
// CHECK:      arith.bitcast
// CHECK:      arith.maxsi
// CHECK:      %[[NEGATED:.*]] = arith.negf %[[OLD:.*]] :
// CHECK-NEXT: %[[BOUND:.*]] = math.fma %{{.*}}, %{{.*}}, %[[NEGATED]]
// CHECK-NEXT: arith.cmpf ogt, %[[BOUND]], %[[MARGIN]]
// CHECK-NOT:  nvvm.shfl
// CHECK:      %[[MAY_GROW:.*]] = nvvm.vote.sync any
// CHECK:      scf.if %[[MAY_GROW]]
// CHECK:        nvvm.shfl
// CHECK:        %[[GROWTH:.*]] = arith.subf %[[NEW:.*]], %[[OLD]]
// CHECK-NEXT:   %[[BEATEN:.*]] = arith.cmpf ogt, %[[GROWTH]], %[[MARGIN]]
// CHECK-NEXT:   arith.select %[[BEATEN]], %[[NEW]], %[[OLD]]
// CHECK:      %[[ANY:.*]] = nvvm.vote.sync any
// CHECK-NEXT: scf.if %[[ANY]]
// CHECK-COUNT-4: arith.mulf
kiln.kernel @lazy(%out: !kiln.tensor<?x?xf32>, %n: i32, %scale: f32)
    schedule <consumers = 1, lazy_rescale = 8> {
  %buffer = kiln.buffer : !slot
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %s = kiln.read %buffer : !slot -> !scores
    %fresh = kiln.softmax_init : <!column>
    %first:3 = kiln.softmax_step %fresh, %s scale %scale : <!column>, !scores
    %second:3 = kiln.softmax_step %first#2, %s scale %scale : <!column>, !scores
    %rescaled = kiln.rescale %first#0 by %second#1 : !scores, !column
    kiln.store %rescaled, %out[%n, %n] : !scores, <?x?xf32>
  }
}
