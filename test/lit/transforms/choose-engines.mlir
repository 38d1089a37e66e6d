// RUN: %{opt} %s --kiln-choose-engines --verify-diagnostics | FileCheck %s

!tensor = !kiln.tensor<?x?xf16>
!runs = !kiln.tile<1x32xi32>

// CHECK-LABEL: @any_column
// CHECK: kiln.load
// CHECK-NEXT: kiln.direct_load
kiln.kernel @any_column(%t: !tensor, %j: i32) schedule <> {
  %c8 = arith.constant 8 : i32
  %aligned = arith.muli %j, %c8 : i32
  %a = kiln.load %t[%j, %aligned] : !tensor -> <64x64xf16>
  // expected-remark @+1 {{not fetched ahead, since its first column is not provably a multiple of 8}}
  %b = kiln.load %t[%j, %j] : !tensor -> <64x64xf16>
}

// In a loop, the copiers take all short runs, and every other gather of many long ones.
// CHECK-LABEL: @short_runs
// CHECK-NOT: by_copiers
// CHECK: kiln.tile_loop
// CHECK-COUNT-2: kiln.load {{.*}} {by_copiers}
// CHECK-NOT: by_copiers
kiln.kernel @short_runs(%t: !tensor) schedule <> {
  %c0 = arith.constant 0 : i32
  %tiles, %rows = "test.values"() : () -> (!kiln.tiles<64>, !runs)
  %short = kiln.gather %t[%rows] below %rows run 4 : !tensor[!runs], !runs -> !tensor
  %long = kiln.gather %t[%rows] below %rows run 8 : !tensor[!runs], !runs -> !tensor
  %once = kiln.load %short[%c0, %c0] : !tensor -> <64x64xf16>
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %a = kiln.load %short[%c0, %c0] : !tensor -> <64x64xf16>
    %b = kiln.load %long[%c0, %c0] : !tensor -> <64x64xf16>
    %c = kiln.load %long[%c0, %c0] : !tensor -> <64x64xf16>
    %few = kiln.load %long[%c0, %c0] : !tensor -> <16x64xf16>
    kiln.yield
  }
}
