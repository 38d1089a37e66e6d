// A loop with a product of a loaded left operand, and one of a computed one. Tests replace the
// words in capitals.

!tensor = !kiln.tensor<?x?xELEMENT>
!lhs = !kiln.tile<128x64xELEMENT>
!rhs = !kiln.tile<80x64xELEMENT>
!sum = !kiln.tile<128x80xSUM>

kiln.kernel @products(%x: !tensor, %out: !kiln.tensor<?x?xSUM>, %n: i32) schedule <sm = TARGET> {
  %c0 = arith.constant 0 : i32
  kiln.work_loop [%n] section %n {
  ^bb0(%row: i32):
    %tiles = kiln.visible_tiles 128 rows at %row below %n, columns below %n : <64> {
    ^bb0(%q: i32, %k: i32):
      %true = arith.constant true
      kiln.yield %true : i1
    }
    %zeros = kiln.map() : () -> !sum {
      %zero = arith.constant ZERO : SUM
      kiln.yield %zero : SUM
    }
    %total = kiln.tile_loop %tiles : <64> carrying(%zeros) : !sum {
    ^bb0(%column: i32, %partial: i1, %acc: !sum):
      %a = kiln.load %x[%row, %column] : !tensor -> !lhs
      %b = kiln.load %x[%c0, %column] : !tensor -> !rhs
      %swapped = kiln.permute_columns %a [1, 0] : !lhs
      %first = kiln.mma %a, %b transposed plus %acc : !lhs, !rhs -> !sum
      %second = kiln.mma %swapped, %b transposed plus %first : !lhs, !rhs -> !sum
      kiln.yield %second : !sum
    }
    kiln.store %total, %out[%row, %c0] : !sum, <?x?xSUM>
  }
}
