// RUN: %{opt} %s --kiln-pad-tiles | FileCheck %s

!halves = !kiln.tensor<?x?xf16>
!floats = !kiln.tensor<?x?xf32>

// Only the real rows are loaded, and only the real elements are summed and stored.
// CHECK-LABEL: @sums
// CHECK:      %[[X:.*]] = kiln.load {{.*}}window<5 by 16 at 0, 0>{{.*}} -> <64x16xf32>
// CHECK:      %[[ZEROS:.*]] = kiln.map()
// CHECK:      %[[TERMS:.*]] = kiln.insert %[[X]] into %[[ZEROS]] <5 by 12 at 0, 0>
// CHECK-NEXT: %[[SUMS:.*]] = kiln.reduce sum %[[TERMS]] : <64x16xf32> -> <64x1xf32>
// CHECK-NEXT: kiln.store %[[SUMS]], {{.*}}window<5 by 1 at 0, 0>
kiln.kernel @sums(%t: !floats, %out: !floats, %i: i32) schedule <consumers = 1> {
  %x = kiln.load %t[%i, %i] : !floats -> <5x12xf32>
  %sums = kiln.reduce sum %x : <5x12xf32> -> <5x1xf32>
  kiln.store %sums, %out[%i, %i] : <5x1xf32>, !floats
}

// The values are a window of the keys, which only MMAs read, and so need no more rows.
// CHECK-LABEL: @a_view
// CHECK:      %[[KV:.*]] = kiln.load {{.*}} -> <80x192xf16>
// CHECK-NEXT: kiln.mma %{{.*}}, %[[KV]] {rhs_window = #kiln.window<80 by 128 at 0, 64>}
kiln.kernel @a_view(%t: !halves, %i: i32) schedule <consumers = 2> {
  %p = "test.value"() : () -> !kiln.tile<128x80xf16>
  %kv = kiln.load %t[%i, %i] : !halves -> <80x192xf16>
  %v = kiln.slice %kv <80 by 128 at 0, 64> : <80x192xf16> -> <80x128xf16>
  %o = kiln.mma %p, %v : <128x80xf16>, <80x128xf16> -> <128x128xf32>
}

// CHECK-LABEL: @an_odd_depth
// CHECK: %[[A:.*]] = kiln.insert {{.*}} <64 by 24 at 0, 0> : <64x24xf16>, <64x32xf16>
// CHECK: %[[B:.*]] = kiln.insert {{.*}} <24 by 8 at 0, 0> : <64x8xf16>, <64x8xf16>
// CHECK-NEXT: kiln.mma %[[A]], %[[B]] {rhs_window = #kiln.window<32 by 8 at 0, 0>}
kiln.kernel @an_odd_depth() schedule <consumers = 1> {
  %a, %b = "test.values"() : () -> (!kiln.tile<64x24xf16>, !kiln.tile<24x8xf16>)
  %c = kiln.mma %a, %b : <64x24xf16>, <24x8xf16> -> <64x8xf32>
}

// Two consumers split 64 rows by columns, 16 at a time, or on sm100 take 128 rows.
// CHECK-LABEL: @transposes
// CHECK: kiln.slice {{.*}} <128 by 8 at 0, 0> transposed : <128x8xf32> -> <64x128xf32>
// CHECK: kiln.slice {{.*}} <8 by 8 at 0, 0> transposed : <64x32xf32> -> <64x32xf32>
// CHECK-LABEL: @in_tensor_memory
// CHECK: !kiln.tile<128x8xf32>
kiln.kernel @transposes() schedule <consumers = 2> {
  %a, %b = "test.values"() : () -> (!kiln.tile<128x8xf32>, !kiln.tile<8x8xf32>)
  %at = kiln.transpose %a : <128x8xf32> -> <8x128xf32>
  %bt = kiln.transpose %b : <8x8xf32> -> <8x8xf32>
  "test.use"(%at, %bt) : (!kiln.tile<8x128xf32>, !kiln.tile<8x8xf32>) -> ()
}
kiln.kernel @in_tensor_memory() schedule <sm = 100, consumers = 2> {
  %a = "test.value"() : () -> !kiln.tile<8x8xf32>
}
