// RUN: %{opt} %s --kiln-assign-channels --kiln-share-rings --verify-diagnostics | FileCheck %s

!tensor = !kiln.tensor<?x?xf32>
!tile = !kiln.tile<128x160xf32>

// Three tiles of 80 KiB do not fit. The first is dead when the second arrives, and the third keeps its
// ring, since the kernel fits by then.
// CHECK-LABEL: @short_of_room
// CHECK: kiln.load {{.*}} via %[[RING:[0-9]+]] :
// CHECK: kiln.load {{.*}} via %[[RING]] :
// CHECK-NOT: via %[[RING]] :
kiln.kernel @short_of_room(%t: !tensor) schedule <> {
  %c0 = arith.constant 0 : i32
  %a = kiln.load %t[%c0, %c0] : !tensor -> !tile
  "test.use"(%a) : (!tile) -> ()
  // expected-remark @+1 {{this tile shares its shared memory with another, so that the kernel fits}}
  %b = kiln.load %t[%c0, %c0] : !tensor -> !tile
  "test.use"(%b) : (!tile) -> ()
  %c = kiln.load %t[%c0, %c0] : !tensor -> !tile
  "test.use"(%c) : (!tile) -> ()
}
