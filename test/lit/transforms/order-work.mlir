// RUN: %{opt} %s --kiln-order-work --cse --split-input-file --verify-diagnostics | FileCheck %s

// The consumers get "more" and the indices by message, and never see the ticket.
// CHECK-LABEL: @striding
// CHECK:      %[[NOTES:.*]] = kiln.channel : <{{[0-9]+}}, <1x3xi32, #linear>>
// CHECK:      %[[ID:.*]], %[[BLOCKS:.*]] = kiln.block
// CHECK:      scf.while (%[[TICKET:.*]] = %[[ID]])
// CHECK:        %[[MORE:.*]] = arith.cmpi slt, %[[TICKET]], %c15_i32
// CHECK:        %[[NOTE:.*]]:3 = kiln.forward %[[MORE]], {{.*}} via %[[NOTES]]
// CHECK-NEXT:   scf.condition(%[[NOTE]]#0) %[[TICKET]], %[[NOTE]]#1, %[[NOTE]]#2
// CHECK:      ^bb0(%[[CURRENT:.*]]: i32, %[[TILE:.*]]: i32, %[[HEAD:.*]]: i32):
// CHECK-NEXT:   "test.use"(%[[TILE]], %[[HEAD]])
// CHECK-NEXT:   %[[NEXT:.*]] = arith.addi %[[CURRENT]], %[[BLOCKS]]
// CHECK-NEXT:   scf.yield %[[NEXT]]
kiln.kernel @striding(%section: i32) schedule <> {
  %c3 = arith.constant 3 : i32
  %c5 = arith.constant 5 : i32
  kiln.work_loop [%c3, %c5] section %section {
  ^bb0(%tile: i32, %head: i32):
    "test.use"(%tile, %head) : (i32, i32) -> ()
  }
}

// The counter starts after the blocks' own numbers. A negative count means no work.
// CHECK-LABEL: @drawing
// CHECK:      %[[TOTAL:.*]] = arith.maxsi %arg0, %c0_i32
// CHECK:      %{{.*}}, %[[BLOCKS:.*]] = kiln.block
// CHECK:        arith.cmpi slt, %{{.*}}, %[[TOTAL]]
// CHECK:        "test.use"
// CHECK-NEXT:   %[[DRAWN:.*]] = kiln.draw_ticket of %[[TOTAL]]
// CHECK-NEXT:   %[[NEXT:.*]] = arith.addi %[[DRAWN]], %[[BLOCKS]]
// CHECK-NEXT:   scf.yield %[[NEXT]]
kiln.kernel @drawing(%n: i32) schedule <dynamic_order = 1> {
  kiln.work_loop [%n] section %n {
  ^bb0(%tile: i32):
    "test.use"(%tile) : (i32) -> ()
  }
}

// Seven problems of three tiles, in sections of two. The odd problem goes first. The last two
// sections are joined if one has under four items for each block.
// CHECK-LABEL: @sections
// CHECK:      %{{.*}}, %[[BLOCKS:.*]] = kiln.block
// CHECK:      scf.while (%[[TICKET:.*]] = %{{.*}}) :
// CHECK:        %[[FEW:.*]] = arith.muli %[[BLOCKS]], %c4_i32
// CHECK:        %[[JOINS:.*]] = arith.cmpi sgt, %[[FEW]], %c6_i32
// CHECK:        %[[JOINED:.*]] = arith.select %[[JOINS]], %c2_i32, %c0_i32
// CHECK:        %[[LAST_SIZE:.*]] = arith.addi %[[JOINED]], %c2_i32
// CHECK:        %[[LAST_START:.*]] = arith.subi %c7_i32, %[[LAST_SIZE]]
// CHECK:        %[[PLACE:.*]] = arith.divui %[[TICKET]], %c3_i32
// CHECK:        %[[IN_FIRST:.*]] = arith.cmpi slt, %[[PLACE]], %c1_i32
// CHECK:        %[[IN_MIDDLE:.*]] = arith.cmpi slt, %[[PLACE]], %[[LAST_START]]
// CHECK:        %[[LATER_SIZE:.*]] = arith.select %[[IN_MIDDLE]], %c2_i32, %[[LAST_SIZE]]
// CHECK:        %[[SIZE:.*]] = arith.select %[[IN_FIRST]], %c1_i32, %[[LATER_SIZE]]
// CHECK:        %[[LATER_START:.*]] = arith.minsi %{{.*}}, %[[LAST_START]]
// CHECK:        %[[START:.*]] = arith.select %{{.*}}, %[[LATER_START]], %c0_i32
// CHECK:        %[[EARLIER_TICKETS:.*]] = arith.muli %[[START]], %c3_i32
// CHECK:        %[[LOCAL:.*]] = arith.subi %[[TICKET]], %[[EARLIER_TICKETS]]
// CHECK-DAG:    %[[WITHIN:.*]] = arith.remui %[[LOCAL]], %[[SIZE]]
// CHECK-DAG:    %[[PROBLEM:.*]] = arith.addi %[[START]], %[[WITHIN]]
// CHECK-DAG:    %[[TILE:.*]] = arith.divui %[[LOCAL]], %[[SIZE]]
// CHECK:        kiln.forward %{{.*}}, %[[TILE]], %[[PROBLEM]] via
kiln.kernel @sections() schedule <> {
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %c7 = arith.constant 7 : i32
  kiln.work_loop [%c3, %c7] section %c2 {
  ^bb0(%tile: i32, %problem: i32):
    "test.use"(%tile, %problem) : (i32, i32) -> ()
  }
}

// CHECK-LABEL: @no_work_divides_by_no_zero
// CHECK-NOT: arith.{{div|rem}}ui %{{.*}}, %c0_i32
// CHECK:     kiln.forward
kiln.kernel @no_work_divides_by_no_zero() schedule <> {
  %c0 = arith.constant 0 : i32
  kiln.work_loop [%c0, %c0, %c0] section %c0 {
  ^bb0(%tile: i32, %head: i32, %batch: i32):
    "test.use"(%tile, %head, %batch) : (i32, i32, i32) -> ()
  }
}

// -----

// expected-error @+1 {{a kernel needs exactly one work loop, around its loops and stores}}
kiln.kernel @none() schedule <> {}

// -----

// expected-error @+1 {{a kernel needs exactly one work loop}}
kiln.kernel @two(%n: i32) schedule <> {
  kiln.work_loop [%n] section %n {
  ^bb0(%i: i32):
  }
  kiln.work_loop [%n] section %n {
  ^bb0(%i: i32):
  }
}

// -----

// expected-error @+1 {{around its loops and stores}}
kiln.kernel @a_store_outside(%t: !kiln.tensor<?x?xf32>, %n: i32) schedule <> {
  %a = "test.value"() : () -> !kiln.tile<64x64xf32>
  kiln.store %a, %t[%n, %n] : <64x64xf32>, <?x?xf32>
  kiln.work_loop [%n] section %n {
  ^bb0(%i: i32):
  }
}
