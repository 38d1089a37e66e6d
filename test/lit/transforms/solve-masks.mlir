// RUN: %{opt} %s --kiln-solve-masks --canonicalize --cse | FileCheck %s

// Most cases ask about rows 256 to 383 of 1,000, so that the ranges fold to numbers. A cursor takes
// its tiles from the columns that some row *may* see. A tile is partial if it leaves the columns
// that all rows *must* see.

// q - 200 < k <= q: may [57, 384), must [184, 257).
// CHECK-LABEL: @window
// CHECK:      kiln.cursor {{.*}}: <64> {
// CHECK-NEXT: ^bb0(%[[FROM:.*]]: i32):
// CHECK-DAG:    %[[FIRST:.*]] = arith.maxsi %[[FROM]], %c57_i32
// CHECK-DAG:    %[[FOUND:.*]] = arith.cmpi slt, %[[FIRST]], %c384_i32
// CHECK-DAG:    %[[START:.*]] = arith.andi %[[FIRST]], %c-16_i32
// CHECK-DAG:    %[[END:.*]] = arith.addi %[[START]], %c64_i32
// CHECK-DAG:    %[[EARLY:.*]] = arith.cmpi slt, %[[START]], %c184_i32
// CHECK-DAG:    %[[LATE:.*]] = arith.cmpi sgt, %[[END]], %c257_i32
// CHECK-DAG:    %[[PARTIAL:.*]] = arith.ori %[[EARLY]], %[[LATE]]
// CHECK:        kiln.yield %[[FOUND]], %[[START]], %[[PARTIAL]]
kiln.kernel @window() schedule <> {
  %c200 = arith.constant 200 : i32
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %oldest = arith.subi %q, %c200 : i32
    %recent = arith.cmpi sgt, %k, %oldest : i32
    %past = arith.cmpi sle, %k, %q : i32
    %sees = arith.andi %recent, %past : i1
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// q <= k, for rows 256 to 299 and 900 columns: may [256, 900), must [299, 900).
// CHECK-LABEL: @the_ends_of_rows_and_columns
// CHECK:     %[[FIRST:.*]] = arith.maxsi %{{.*}}, %c256_i32
// CHECK:     arith.cmpi slt, %[[FIRST]], %c900_i32
// CHECK-DAG: arith.cmpi slt, %{{.*}}, %c299_i32
// CHECK-DAG: arith.cmpi sgt, %{{.*}}, %c900_i32
kiln.kernel @the_ends_of_rows_and_columns() schedule <> {
  %c256 = arith.constant 256 : i32
  %c300 = arith.constant 300 : i32
  %c900 = arith.constant 900 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c300, columns below %c900 : <64> {
  ^bb0(%q: i32, %k: i32):
    %sees = arith.cmpi sge, %k, %q : i32
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// 2k < q <= 5k: may [52, 192), must [77, 128).
// CHECK-LABEL: @slopes_round_inwards
// CHECK:     %[[FIRST:.*]] = arith.maxsi %{{.*}}, %c52_i32
// CHECK:     arith.cmpi slt, %[[FIRST]], %c192_i32
// CHECK-DAG: arith.cmpi slt, %{{.*}}, %c77_i32
// CHECK-DAG: arith.cmpi sgt, %{{.*}}, %c128_i32
kiln.kernel @slopes_round_inwards() schedule <> {
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %five = arith.constant 5 : i64
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %wide_q = arith.extsi %q : i32 to i64
    %wide_k = arith.extsi %k : i32 to i64
    %double = arith.addi %wide_k, %wide_k : i64
    %quintuple = arith.muli %wide_k, %five : i64
    %above = arith.cmpi sge, %quintuple, %wide_q : i64
    %below = arith.cmpi slt, %double, %wide_q : i64
    %sees = arith.andi %above, %below : i1
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// !(|q - k| > 100): may [156, 484), must [283, 357).
// CHECK-LABEL: @a_negated_distance
// CHECK:     %[[FIRST:.*]] = arith.maxsi %{{.*}}, %c156_i32
// CHECK:     arith.cmpi slt, %[[FIRST]], %c484_i32
// CHECK-DAG: arith.cmpi slt, %{{.*}}, %c283_i32
// CHECK-DAG: arith.cmpi sgt, %{{.*}}, %c357_i32
kiln.kernel @a_negated_distance() schedule <> {
  %c100 = arith.constant 100 : i32
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %true = arith.constant true
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %difference = arith.subi %q, %k : i32
    %distance = math.absi %difference : i32
    %far = arith.cmpi sgt, %distance, %c100 : i32
    %sees = arith.xori %far, %true : i1
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// k < 4 || k == q: may [0, 4) and [256, 384).
// CHECK-LABEL: @a_union
// CHECK-DAG: %[[SINK:.*]] = arith.maxsi %{{.*}}, %c0_i32
// CHECK-DAG: %[[IN_SINKS:.*]] = arith.cmpi slt, %[[SINK]], %c4_i32
// CHECK-DAG: %[[OWN:.*]] = arith.maxsi %{{.*}}, %c256_i32
// CHECK-DAG: %[[IN_OWN:.*]] = arith.cmpi slt, %[[OWN]], %c384_i32
// CHECK-DAG: arith.select %{{.*}}, %[[OWN]], %[[SINK]]
// CHECK-DAG: %[[FOUND:.*]] = arith.ori %[[IN_SINKS]], %[[IN_OWN]]
// CHECK:     kiln.yield %[[FOUND]],
kiln.kernel @a_union() schedule <> {
  %c4 = arith.constant 4 : i32
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %sink = arith.cmpi slt, %k, %c4 : i32
    %own = arith.cmpi eq, %k, %q : i32
    %sees = arith.ori %sink, %own : i1
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// CHECK-LABEL: @nothing_visible
// CHECK: %[[FIRST:.*]] = arith.maxsi %{{.*}}, %c0_i32
// CHECK: %[[FOUND:.*]] = arith.cmpi slt, %[[FIRST]], %c0_i32
// CHECK: kiln.yield %[[FOUND]],
kiln.kernel @nothing_visible() schedule <> {
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %false = arith.constant false
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    kiln.yield %false : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// A condition on neither q nor k may be anything, and is evaluated once.
// CHECK-LABEL: @a_guard
// CHECK: %[[FLAG:.*]] = kiln.lookup
// CHECK: arith.select %[[FLAG]], %c1000_i64, %c0_i64
// CHECK: kiln.cursor
kiln.kernel @a_guard(%flags: !kiln.tensor<?xi1>) schedule <> {
  %c0 = arith.constant 0 : i32
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %flag = kiln.lookup %flags[%c0] : <?xi1>[i32]
    kiln.yield %flag : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// An i64 is clamped before any arithmetic on it can overflow.
// CHECK-LABEL: @a_wide_scalar
// CHECK:      %[[LOW:.*]] = arith.maxsi %arg0, %c-{{[0-9]+}}_i64
// CHECK-NEXT: arith.minsi %[[LOW]], %c{{[0-9]+}}_i64
// CHECK-NOT:  %arg0
// CHECK:      kiln.cursor
kiln.kernel @a_wide_scalar(%limit: i64) schedule <> {
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %wide_k = arith.extsi %k : i32 to i64
    %sees = arith.cmpi slt, %wide_k, %limit : i64
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// Aligning to 16 would step back into the previous tile.
// CHECK-LABEL: @a_narrow_tile
// CHECK: arith.andi %{{.*}}, %c-8_i32
kiln.kernel @a_narrow_tile() schedule <> {
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <24> {
  ^bb0(%q: i32, %k: i32):
    %sees = arith.cmpi sge, %k, %q : i32
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<24>) -> ()
}

// CHECK-LABEL: @a_sign_extended_boolean_is_negative
// CHECK:     arith.extsi %{{.*}} : i1 to
// CHECK-NOT: arith.extui
// CHECK:     kiln.cursor
kiln.kernel @a_sign_extended_boolean_is_negative(%n: i32) schedule <> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.visible_tiles 128 rows at %n below %n, columns below %n : <64> {
  ^bb0(%q: i32, %k: i32):
    %limit = arith.extsi %flag : i1 to i32
    %sees = arith.cmpi sle, %k, %limit : i32
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// CHECK-LABEL: @not_a_sum_that_may_wrap
// CHECK: kiln.visible_tiles
kiln.kernel @not_a_sum_that_may_wrap(%shift: i32) schedule <> {
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %shifted = arith.addi %k, %shift : i32
    %sees = arith.cmpi sle, %shifted, %q : i32
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// CHECK-LABEL: @not_an_unsigned_comparison
// CHECK: kiln.visible_tiles
kiln.kernel @not_an_unsigned_comparison() schedule <> {
  %c100 = arith.constant 100 : i32
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %distance = arith.subi %q, %k : i32
    %sees = arith.cmpi ult, %distance, %c100 : i32
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// CHECK-LABEL: @not_a_division_of_the_row
// CHECK: kiln.visible_tiles
kiln.kernel @not_a_division_of_the_row() schedule <> {
  %c100 = arith.constant 100 : i32
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %chunk = kiln.floor_div %q, %c100 : i32
    %sees = arith.cmpi sle, %k, %chunk : i32
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// CHECK-LABEL: @not_a_table
// CHECK: kiln.visible_tiles
kiln.kernel @not_a_table(%flags: !kiln.tensor<?xi1>) schedule <> {
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %sees = kiln.lookup %flags[%k] : <?xi1>[i32]
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// CHECK-LABEL: @not_too_many_clauses
// CHECK: kiln.visible_tiles
kiln.kernel @not_too_many_clauses() schedule <> {
  %c4 = arith.constant 4 : i32
  %c100 = arith.constant 100 : i32
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %a = arith.cmpi ne, %k, %q : i32
    %b = arith.cmpi ne, %k, %c4 : i32
    %c = arith.cmpi ne, %k, %c100 : i32
    %ab = arith.andi %a, %b : i1
    %sees = arith.andi %ab, %c : i1
    kiln.yield %sees : i1
  }
  "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
}

// CHECK-LABEL: @later_rows_see_more_and_go_first
// CHECK:      ^bb0(%[[TILE:.*]]: i32, %[[HEAD:.*]]: i32):
// CHECK:      %[[LAST:.*]] = arith.subi %arg0, %c1_i32
// CHECK:      %[[REVERSED:.*]] = arith.subi %[[LAST]], %[[TILE]]
// CHECK-NEXT: %[[INDEX:.*]] = arith.maxsi %[[REVERSED]], %c0_i32
// CHECK:      "test.use"(%{{.*}}, %[[INDEX]], %[[HEAD]])
kiln.kernel @later_rows_see_more_and_go_first(%n: i32) schedule <> {
  kiln.work_loop [%n, %n] section %n {
  ^bb0(%tile: i32, %head: i32):
    %tiles = kiln.visible_tiles 1 rows at %tile below %n, columns below %n : <64> {
    ^bb0(%q: i32, %k: i32):
      %sees = arith.cmpi sle, %k, %q : i32
      kiln.yield %sees : i1
    }
    "test.use"(%tiles, %tile, %head) : (!kiln.tiles<64>, i32, i32) -> ()
  }
}

// CHECK-LABEL: @a_table_keeps_its_order
// CHECK:      ^bb0(%[[ITEM:.*]]: i32):
// CHECK-NEXT: kiln.lookup %{{.*}}[%[[ITEM]]]
// CHECK:      "test.use"(%{{.*}}, %[[ITEM]])
kiln.kernel @a_table_keeps_its_order(%n: i32, %rows: !kiln.tensor<?xi32>) schedule <> {
  kiln.work_loop [%n] section %n {
  ^bb0(%item: i32):
    %row = kiln.lookup %rows[%item] : <?xi32>[i32]
    %tiles = kiln.visible_tiles 1 rows at %row below %n, columns below %n : <64> {
    ^bb0(%q: i32, %k: i32):
      %sees = arith.cmpi sle, %k, %q : i32
      kiln.yield %sees : i1
    }
    "test.use"(%tiles, %item) : (!kiln.tiles<64>, i32) -> ()
  }
}

// CHECK-LABEL: @later_rows_see_less
// CHECK:      ^bb0(%[[TILE:.*]]: i32, %[[HEAD:.*]]: i32):
// CHECK:      "test.use"(%{{.*}}, %[[TILE]], %[[HEAD]])
kiln.kernel @later_rows_see_less(%n: i32) schedule <> {
  kiln.work_loop [%n, %n] section %n {
  ^bb0(%tile: i32, %head: i32):
    %tiles = kiln.visible_tiles 1 rows at %tile below %n, columns below %n : <64> {
    ^bb0(%q: i32, %k: i32):
      %sees = arith.cmpi sge, %k, %q : i32
      kiln.yield %sees : i1
    }
    "test.use"(%tiles, %tile, %head) : (!kiln.tiles<64>, i32, i32) -> ()
  }
}
