// RUN: %{opt} %s --kiln-fill-mma-waits | FileCheck %s

!slot = !kiln.tile<64x64xf16, #kiln.shared<swizzle = 128>>
!acc = !kiln.tile<64x64xf32>
!column = !kiln.tile<64x1xf32>
!softmax = !kiln.softmax<!column>

// CHECK-LABEL: @finish_under_the_last_mma
// CHECK:      %[[RESULTS:.*]]:5 = scf.if
// CHECK:        kiln.mma
// CHECK-NEXT:   kiln.softmax_finish
// CHECK:      } else {
// CHECK-NEXT:   kiln.softmax_finish
// CHECK-NEXT:   scf.yield
// CHECK-NEXT: }
// CHECK-NEXT: "test.use"(%[[RESULTS]]#0, %[[RESULTS]]#2)
kiln.kernel @finish_under_the_last_mma() schedule <> {
  %more, %v, %zero, %state = "test.values"() : () -> (i1, !slot, !acc, !softmax)
  %out, %final = scf.if %more -> (!acc, !softmax) {
    scf.while : () -> () {
      scf.condition(%more)
    } do {
      scf.yield
    }
    %last = kiln.mma %v, %v plus %zero : !slot, !slot -> !acc
    scf.yield %last, %state : !acc, !softmax
  } else {
    scf.yield %zero, %state : !acc, !softmax
  }
  %sum, %lse, %remainder = kiln.softmax_finish %final : !softmax
  "test.use"(%out, %sum) : (!acc, !column) -> ()
}

// CHECK-LABEL: @not_after_a_loop_that_reads_a_matrix
// CHECK:      kiln.mma
// CHECK-NEXT: scf.yield
// CHECK:      kiln.softmax_finish
kiln.kernel @not_after_a_loop_that_reads_a_matrix() schedule <> {
  %more, %v, %zero, %state = "test.values"() : () -> (i1, !slot, !acc, !softmax)
  %out, %final = scf.if %more -> (!acc, !softmax) {
    scf.while : () -> () {
      scf.condition(%more)
    } do {
      %mask = kiln.read %v : !slot -> <64x64xf16>
      scf.yield
    }
    %last = kiln.mma %v, %v plus %zero : !slot, !slot -> !acc
    scf.yield %last, %state : !acc, !softmax
  } else {
    scf.yield %zero, %state : !acc, !softmax
  }
  %sum, %lse, %remainder = kiln.softmax_finish %final : !softmax
  "test.use"(%out, %sum) : (!acc, !column) -> ()
}
