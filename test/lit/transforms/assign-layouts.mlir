// RUN: %{opt} %s --kiln-assign-layouts --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-local-scope | FileCheck %s

!slot = !kiln.tile<176x64xf16, #kiln.shared<swizzle = 128>>

// A vector's layout is the matrix's, without the strides along its short side.
// CHECK-LABEL: @accumulators_and_vectors
// CHECK:      "test.slot"{{.*}} !kiln.tile<176x64xf16, #kiln.shared<swizzle = 128>>
// CHECK:      "test.operand"{{.*}}registers = [2 by (0, 1), 2 by (8, 0), 8 by (0, 8)]
// CHECK:      kiln.mma {{.*}} -> <128x176xf32, #kiln.distributed<
// CHECK-SAME:   registers = [2 by (0, 1), 2 by (8, 0), 22 by (0, 8)],
// CHECK-SAME:   lanes = [4 by (0, 2), 8 by (1, 0)], warps = [4 by (16, 0), 2 by (64, 0)]>>
// CHECK:      kiln.softmax_init {{.*}}registers = [2 by (8, 0)],
// CHECK-SAME:   lanes = [4 by (0, 0), 8 by (1, 0)], warps = [4 by (16, 0), 2 by (64, 0)]>>
// CHECK:      "test.row"{{.*}}registers = [2 by (0, 1), 22 by (0, 8)],
// CHECK-SAME:   lanes = [4 by (0, 2), 8 by (0, 0)], warps = [4 by (0, 0), 2 by (0, 0)]>>
kiln.kernel @accumulators_and_vectors() schedule <consumers = 2> {
  %b = "test.slot"() : () -> !slot
  %a = "test.operand"() : () -> !kiln.tile<128x64xf16>
  %s = kiln.mma %a, %b transposed : <128x64xf16>, !slot -> <128x176xf32>
  %state = kiln.softmax_init : <<128x1xf32>>
  %row = "test.row"() : () -> !kiln.tile<1x176xf32>
}

// Two warps share each row, and take 16 columns in turn. Only sm80 can choose so.
// CHECK-LABEL: @shared_rows
// CHECK:      registers = [2 by (0, 1), 2 by (8, 0), 2 by (0, 8), 2 by (0, 32), 2 by (64, 0)],
// CHECK-SAME:   warps = [4 by (16, 0), 2 by (0, 16)]>>
// CHECK-LABEL: @rows_that_wgmma_cannot_share
// CHECK:      warps = [4 by (16, 0), 2 by (64, 0)]>>
kiln.kernel @shared_rows() schedule <sm = 80, consumers = 2, split_columns = 1> {
  %s = "test.value"() : () -> !kiln.tile<128x64xf32>
}
kiln.kernel @rows_that_wgmma_cannot_share() schedule <consumers = 2, split_columns = 1> {
  %s = "test.value"() : () -> !kiln.tile<128x64xf32>
}

// Each of the two warpgroups holds 128 consecutive rows, through the loop as well.
// CHECK-LABEL: @two_mmas_for_each_warpgroup
// CHECK:      ^bb0({{.*}}registers = [2 by (0, 1), 2 by (8, 0), 2 by (64, 0)],
// CHECK-SAME:   warps = [4 by (16, 0), 2 by (128, 0)]>>):
kiln.kernel @two_mmas_for_each_warpgroup() schedule <consumers = 2> {
  %tiles, %first = "test.values"() : () -> (!kiln.tiles<64>, !kiln.tile<256x8xf32>)
  kiln.tile_loop %tiles : <64> carrying(%first) : !kiln.tile<256x8xf32> {
  ^bb0(%column: i32, %partial: i1, %carried: !kiln.tile<256x8xf32>):
    kiln.yield %carried : !kiln.tile<256x8xf32>
  }
}

// Two warpgroups share 64 rows by columns. So do the sums of those, which a taller tile needs whole.
// CHECK-LABEL: @too_few_rows
// CHECK:      "test.value"{{.*}}4 by (0, 8)], {{.*}}warps = [4 by (16, 0), 2 by (0, 32)]>>
// CHECK:      %[[SUMS:.*]] = kiln.reduce {{.*}}warps = [4 by (0, 0), 2 by (0, 32)]>>
// CHECK-NEXT: %[[WHOLE:.*]] = kiln.slice %[[SUMS]] {{.*}}warps = [4 by (0, 0), 2 by (0, 0)]>>
// CHECK-NEXT: kiln.map(%[[WHOLE]])
kiln.kernel @too_few_rows() schedule <consumers = 2> {
  %x = "test.value"() : () -> !kiln.tile<64x64xf32>
  %sums = kiln.reduce sum %x : <64x64xf32> -> <1x64xf32>
  // expected-remark @+1 {{1x64 elements move between threads, through shared memory}}
  %tall = kiln.map(%sums) : (!kiln.tile<1x64xf32>) -> !kiln.tile<128x64xf32> {
  ^bb0(%sum: f32):
    kiln.yield %sum : f32
  }
}

// CHECK-LABEL: @a_vector_with_another_use_is_computed_twice
// CHECK: %[[SPREAD:.*]] = kiln.map{{.*}}lanes = [4 by (0, 2)
// CHECK: %[[STAGED:.*]] = kiln.map{{.*}}lanes = [32 by (0, 1)]
// CHECK: kiln.stage %[[STAGED]]
// CHECK: "test.use"(%[[SPREAD]])
kiln.kernel @a_vector_with_another_use_is_computed_twice(%n: i32) schedule <> {
  %channel = kiln.channel : <2, <1x96xi32, #kiln.shared<swizzle = 0>>>
  %ids = kiln.map() : () -> !kiln.tile<1x96xi32> { kiln.yield %n : i32 }
  %slot = kiln.stage %ids via %channel : <1x96xi32> via <2, <1x96xi32, #kiln.shared<swizzle = 0>>>
  "test.use"(%ids) : (!kiln.tile<1x96xi32>) -> ()
}

// CHECK-LABEL: @a_staged_vector_is_in_one_warp
// CHECK: "test.value"{{.*}}<registers = [3 by (0, 32)], lanes = [32 by (0, 1)], warps = []>
kiln.kernel @a_staged_vector_is_in_one_warp() schedule <> {
  %channel = kiln.channel : <2, <1x96xi32, #kiln.shared<swizzle = 0>>>
  %ids = "test.value"() : () -> !kiln.tile<1x96xi32>
  %slot = kiln.stage %ids via %channel : <1x96xi32> via <2, <1x96xi32, #kiln.shared<swizzle = 0>>>
}

// -----

kiln.kernel @rows() schedule <sm = 100, consumers = 3> {
  // expected-error @+1 {{the schedule does not fit: 3 consumers need a multiple of 192 rows, not 128}}
  %a = "test.value"() : () -> !kiln.tile<128x64xf32>
}

// -----

kiln.kernel @columns() schedule <> {
  // expected-error @+1 {{the schedule does not fit: a tile has a multiple of 8 columns, not 12}}
  %a = "test.value"() : () -> !kiln.tile<128x12xf32>
}

// -----

!slot = !kiln.tile<128x24xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @depth() schedule <> {
  %a = "test.value"() : () -> !slot
  // expected-error @+1 {{needs to sum over a multiple of 16 elements, into a matrix: pad its tiles first}}
  %c = kiln.mma %a, %a transposed : !slot, !slot -> <128x128xf32>
}

// -----

!slot = !kiln.tile<384x16xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @width() schedule <sm = 100, pair = 1> {
  %a = "test.value"() : () -> !slot
  // expected-error @+1 {{a pair of blocks takes a dot of at most 256 columns, not 384}}
  %c = kiln.mma %a, %a transposed : !slot, !slot -> <384x384xf32>
}

// -----

!slot = !kiln.tile<48x64xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @paired_step() schedule <sm = 100, pair = 1> {
  %a, %b = "test.values"() : () -> (!kiln.tile<256x64xf16>, !slot)
  // expected-error @+1 {{a pair of blocks multiplies a computed tile into a multiple of 32 columns, not 48}}
  %c = kiln.mma %a, %b transposed : <256x64xf16>, !slot -> <256x48xf32>
}

// -----

kiln.kernel @computed_right_operand() schedule <> {
  %a = "test.value"() : () -> !kiln.tile<128x128xf16>
  // expected-error @+1 {{needs its right operand, and a transposed left one, in a channel}}
  %c = kiln.mma %a, %a : <128x128xf16>, <128x128xf16> -> <128x128xf32>
}

// -----

!slot = !kiln.tile<128x128xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @computed_and_transposed_left_operand() schedule <> {
  %a, %b = "test.values"() : () -> (!kiln.tile<128x128xf16>, !slot)
  // expected-error @+1 {{in a channel}}
  %c = kiln.mma %a transposed, %b : <128x128xf16>, !slot -> <128x128xf32>
}

// -----

kiln.kernel @softmax_of_shared_rows() schedule <sm = 80, split_columns = 1> {
  %s, %scale = "test.values"() : () -> (!kiln.tile<128x64xf32>, f32)
  %state = kiln.softmax_init : <<128x1xf32>>
  // expected-error @+1 {{this needs each row in one warp; set split_columns=0}}
  %p, %rescale, %next = kiln.softmax_step %state, %s scale %scale : <<128x1xf32>>, <128x64xf32>
}

// -----

kiln.kernel @transpose() schedule <> {
  %a = "test.value"() : () -> !kiln.tile<128x128xf16>
  // expected-error @+1 {{has no layout: pad tiles and assign channels first}}
  %b = kiln.transpose %a : <128x128xf16> -> <128x128xf16>
}

// -----

!slot = !kiln.tile<128x128xf8E4M3FN, #kiln.shared<swizzle = 128>>
kiln.kernel @e4m3_that_is_not_packed() schedule <> {
  %a, %b = "test.values"() : () -> (!kiln.tile<128x128xf8E4M3FN>, !slot)
  // expected-error @+1 {{multiplies a slot or a packed tile by a transposed slot}}
  %c = kiln.mma %a, %b transposed : <128x128xf8E4M3FN>, !slot -> <128x128xf32>
}

// -----

kiln.kernel @packed_in_two_warps() schedule <consumers = 2> {
  %a = "test.value"() : () -> !kiln.tile<64x128xi8>
  // expected-error @+1 {{needs each row in one warp}}
  %b = kiln.pack %a : <64x128xi8> -> <64x128xi8>
}

// -----

// Bytes that go from one slot to another are read 16 at a time, unless they have another use.
// CHECK-LABEL: @widened_slot
// CHECK: kiln.read {{.*}}<registers = [2 by (0, 1), 8 by (0, 2), 2 by (0, 32)], lanes = [16 by (1, 0), 2 by (0, 16)]
// CHECK: kiln.read {{.*}}<registers = [2 by (0, 1), 2 by (8, 0), 8 by (0, 8)]
!bytes = !kiln.tile<64x64xf8E4M3FN>
!slot = !kiln.tile<64x64xf8E4M3FN, #kiln.shared<swizzle = 128>>
!wide = !kiln.tile<64x64xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @widened_slot() schedule <consumers = 1> {
  %slot, %ring = "test.values"() : () -> (!slot, !kiln.channel<1, !wide>)
  %alone = kiln.read %slot : !slot -> !bytes
  %shared = kiln.read %slot : !slot -> !bytes
  "test.use"(%shared) : (!bytes) -> ()
  %a = kiln.map(%alone) : (!bytes) -> !kiln.tile<64x64xf16> {
  ^bb0(%x: f8E4M3FN):
    %y = arith.extf %x : f8E4M3FN to f16
    kiln.yield %y : f16
  }
  %b = kiln.map(%shared) : (!bytes) -> !kiln.tile<64x64xf16> {
  ^bb0(%x: f8E4M3FN):
    %y = arith.extf %x : f8E4M3FN to f16
    kiln.yield %y : f16
  }
  %c = kiln.exchange %a via %ring : <64x64xf16> via <1, !wide>
  %d = kiln.exchange %b via %ring : <64x64xf16> via <1, !wide>
}

// -----

// Two consumers split 64 rows by columns, so both get all of those for a permutation.
// CHECK-LABEL: @permuted_across_warps
// CHECK:      %[[ROWS:.*]] = kiln.slice
// CHECK-NEXT: %[[SWAPPED:.*]] = kiln.permute_columns %[[ROWS]] {{.*}} warps = [4 by (16, 0), 2 by (0, 0)]
// CHECK-NEXT: kiln.slice %[[SWAPPED]] {{.*}} warps = [4 by (16, 0), 2 by (0, 16)]
kiln.kernel @permuted_across_warps() schedule <consumers = 2> {
  %a = "test.value"() : () -> !kiln.tile<64x32xf32>
  // expected-remark @+1 {{64x32 elements move between threads}}
  %b = kiln.permute_columns %a [1, 0] : <64x32xf32>
}

// -----

// With only scalar work on narrow tiles, each thread holds a whole row.
// CHECK-LABEL: @whole_rows
// CHECK:      kiln.prefix_sum {{.*}}registers = [8 by (0, 1)], lanes = [32 by (1, 0)], warps = [8 by (32, 0)]>>
// CHECK:      kiln.reduce {{.*}} -> <1x8xi32, {{.*}}lanes = [32 by (0, 0)], warps = [8 by (0, 0)]>>
kiln.kernel @whole_rows() schedule <consumers = 2> {
  %rows = kiln.map() : () -> !kiln.tile<256x8xi32> {
    %i = kiln.index row
    kiln.yield %i : i32
  }
  %ends = kiln.prefix_sum %rows over row : <256x8xi32>
  %totals = kiln.reduce sum %rows : <256x8xi32> -> <1x8xi32>
}
