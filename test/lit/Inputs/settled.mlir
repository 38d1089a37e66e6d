!table = !kiln.tensor<?xi32>
!out = !kiln.tensor<?x1xi32>

kiln.kernel @settled(%early: !table, %late: !table, %out: !out) schedule <consumers = 1>
    attributes {settled = array<i32: 0>} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  kiln.work_loop [%c1] section %c1 {
  ^bb0(%item: i32):
    %first = kiln.lookup %early[%item] : !table[i32]
    %column = kiln.map() : () -> !kiln.tile<64x1xi32> {
      %row = kiln.index row
      %index = arith.addi %first, %row : i32
      %value = kiln.lookup %late[%index] : !table[i32]
      kiln.yield %value : i32
    }
    kiln.store %column, %out[%c0, %c0] : <64x1xi32>, !out
  }
}
