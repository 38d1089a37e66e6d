// RUN: %{opt} %s --kiln-plan-masks --cse --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=kiln.planner --implicit-check-not=kiln.visible_tiles

// Documents, which differ by sequence but not by head. With 2 x 8 rows of one group of 16 tiles,
// the plan has 32 words of bits, 16 counts, 16 places, and 2 x (16 + 1) x 2 words of summaries.
// CHECK-LABEL: kiln.planner @documents_summarize
// CHECK:   kiln.lookup
// CHECK:   nvvm.redux.sync max
// CHECK:   kiln.plan_store
// CHECK-LABEL: kiln.planner @documents_classify
// CHECK:   nvvm.vote.sync ballot
// CHECK:   kiln.plan_add
// CHECK-LABEL: kiln.planner @documents_rank
// CHECK:   kiln.plan_size %c132_i64

// The plan gives the query tile and each column tile, and consumers get both by message.
// CHECK-LABEL: kiln.kernel @documents
// CHECK:      ^bb0(%{{.*}}: i32, %[[HEAD:.*]]: i32, %[[BATCH:.*]]: i32):
// CHECK:        %[[PLANNED:.*]] = kiln.plan_load
// CHECK-NEXT:   %[[SENT:.*]] = kiln.forward %[[PLANNED]]
// CHECK:        %[[BELOW:.*]] = arith.minsi %[[SENT]], %c7_i32
// CHECK:        %[[TILE:.*]] = arith.maxsi %[[BELOW]], %c0_i32
// CHECK:        %[[CURSOR:.*]] = kiln.cursor {{.*}}: <64>
// CHECK:          kiln.plan_load
// CHECK:          %[[NEXT:.*]] = kiln.forward
// CHECK:          arith.cmpi sge, %[[NEXT]], %c0_i32
// CHECK:        "test.use"(%[[CURSOR]], %[[TILE]], %[[HEAD]], %[[BATCH]])
kiln.kernel @documents(%doc: !kiln.tensor<?x?xi32>) schedule <> {
  %c2 = arith.constant 2 : i32
  %c5 = arith.constant 5 : i32
  %c8 = arith.constant 8 : i32
  %c128 = arith.constant 128 : i32
  %c1000 = arith.constant 1000 : i32
  kiln.work_loop [%c8, %c5, %c2] section %c2 {
  ^bb0(%tile: i32, %head: i32, %batch: i32):
    %row = arith.muli %tile, %c128 : i32
    %tiles = kiln.visible_tiles 128 rows at %row below %c1000, columns below %c1000 : <64> {
    ^bb0(%q: i32, %k: i32):
      %of_q = kiln.lookup %doc[%batch, %q] : <?x?xi32>[i32, i32]
      %of_k = kiln.lookup %doc[%batch, %k] : <?x?xi32>[i32, i32]
      %sees = arith.cmpi eq, %of_q, %of_k : i32
      kiln.yield %sees : i1
    }
    "test.use"(%tiles, %tile, %head, %batch) : (!kiln.tiles<64>, i32, i32, i32) -> ()
  }
}

// -----

// Nothing depends on the column, so there is nothing to summarize.
// CHECK-LABEL: kiln.planner @two_masks_classify
// CHECK-LABEL: kiln.planner @two_masks_rank

// A kernel has one plan. The second mask visits every tile as partial.
// CHECK-LABEL: kiln.kernel @two_masks
// CHECK:      kiln.cursor {{.*}}: <64>
// CHECK:        kiln.plan_load
// CHECK:      kiln.cursor {{.*}}: <32>
// CHECK-NEXT: ^bb0(%[[FROM:.*]]: i32):
// CHECK:        %[[FOUND:.*]] = arith.cmpi slt, %[[FROM]],
// CHECK:        kiln.yield %[[FOUND]], %[[FROM]], %true
kiln.kernel @two_masks(%keep: !kiln.tensor<?xi1>, %n: i32) schedule <> {
  kiln.work_loop [%n] section %n {
  ^bb0(%tile: i32):
    %first = kiln.visible_tiles 1 rows at %tile below %n, columns below %n : <64> {
    ^bb0(%q: i32, %k: i32):
      %sees = kiln.lookup %keep[%q] : <?xi1>[i32]
      kiln.yield %sees : i1
    }
    %second = kiln.visible_tiles 1 rows at %tile below %n, columns below %n : <32> {
    ^bb0(%q: i32, %k: i32):
      %sees = kiln.lookup %keep[%k] : <?xi1>[i32]
      kiln.yield %sees : i1
    }
    "test.use"(%first, %second) : (!kiln.tiles<64>, !kiln.tiles<32>) -> ()
  }
}

// -----

// A planner cannot know an outer tile loop's column, nor size a plan for lengths that vary.
// CHECK-LABEL: kiln.kernel @no_plan
// CHECK-COUNT-2: kiln.yield %{{.*}}, %{{.*}}, %true
kiln.kernel @no_plan(%keep: !kiln.tensor<?xi1>, %n: i32) schedule <> {
  kiln.work_loop [%n] section %n {
  ^bb0(%tile: i32):
    %outer = kiln.visible_tiles 1 rows at %tile below %n, columns below %tile : <64> {
    ^bb0(%q: i32, %k: i32):
      %sees = kiln.lookup %keep[%k] : <?xi1>[i32]
      kiln.yield %sees : i1
    }
    kiln.tile_loop %outer : <64> {
    ^bb0(%column: i32, %partial: i1):
      %inner = kiln.visible_tiles 64 rows at %column below %n, columns below %n : <64> {
      ^bb0(%q: i32, %k: i32):
        %sees = kiln.lookup %keep[%k] : <?xi1>[i32]
        kiln.yield %sees : i1
      }
      "test.use"(%inner) : (!kiln.tiles<64>) -> ()
      kiln.yield
    }
  }
}

// -----

// A mask that depends on the counter of a loop around it has rows of the plan for each count: 3 x 8
// rows of 2 words of bits, a count and a place, and 3 x (16 + 1) x 2 words of summaries.
// CHECK-LABEL: kiln.planner @counted_summarize
// CHECK-LABEL: kiln.planner @counted_classify
// CHECK-LABEL: kiln.planner @counted_rank
// CHECK:         kiln.plan_size %c198_i64
// CHECK-LABEL: kiln.kernel @counted
// CHECK:         kiln.tile_loop
// CHECK:           kiln.cursor
// CHECK:             kiln.plan_load
kiln.kernel @counted(%keep: !kiln.tensor<?x?xi1>) schedule <> {
  %c8 = arith.constant 8 : i32
  %c128 = arith.constant 128 : i32
  %c1000 = arith.constant 1000 : i32
  kiln.work_loop [%c8] section %c8 {
  ^bb0(%tile: i32):
    %row = arith.muli %tile, %c128 : i32
    %heads = kiln.cursor end 3 : <1> {
    ^bb0(%from: i32):
      %found = "test.found"() : () -> i1
      kiln.yield %found, %from, %found : i1, i32, i1
    }
    kiln.tile_loop %heads : <1> {
    ^bb0(%head: i32, %partial: i1):
      %tiles = kiln.visible_tiles 128 rows at %row below %c1000, columns below %c1000 : <64> {
      ^bb0(%q: i32, %k: i32):
        %sees = kiln.lookup %keep[%head, %k] : <?x?xi1>[i32, i32]
        kiln.yield %sees : i1
      }
      "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
      kiln.yield
    }
  }
}

// -----

// The device knows how many work items there are, and the host only that there are at most 8: 8 rows
// of 2 words of bits, a count and a place, and (16 + 1) x 2 words of summaries.
// CHECK-LABEL: kiln.planner @listed_summarize
// CHECK-LABEL: kiln.planner @listed_classify
// CHECK-LABEL: kiln.planner @listed_rank
// CHECK:         kiln.lookup
// CHECK:         kiln.plan_size %c66_i64
// CHECK-LABEL: kiln.kernel @listed
// CHECK:         %[[READ:.*]] = kiln.lookup
// CHECK:         %[[COUNT:.*]] = arith.minsi %[[READ]], %c8_i32
// CHECK:         %[[CAPPED:.*]] = arith.minsi %[[COUNT]], %c8_i32
// CHECK:         kiln.work_loop [%[[CAPPED]]]
// CHECK:           kiln.plan_load
kiln.kernel @listed(%items: !kiln.tensor<?xi32>, %keep: !kiln.tensor<?x?xi1>) schedule <> {
  %c0 = arith.constant 0 : i32
  %c8 = arith.constant 8 : i32
  %c1000 = arith.constant 1000 : i32
  %read = kiln.lookup %items[%c0] : <?xi32>[i32]
  %count = arith.minsi %read, %c8 : i32
  kiln.work_loop [%count] section %c8 {
  ^bb0(%item: i32):
    %row = kiln.lookup %items[%item] : <?xi32>[i32]
    %tiles = kiln.visible_tiles 128 rows at %row below %c1000, columns below %c1000 : <64> {
    ^bb0(%q: i32, %k: i32):
      %sees = kiln.lookup %keep[%row, %k] : <?x?xi1>[i32, i32]
      kiln.yield %sees : i1
    }
    "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
  }
}

// -----

// With x = clamp(read, 1, 4), there are at most (4 * 4 + 4 - 1) / 2 = 9 tiles, 4 slices and 128
// columns: 4 x 9 rows of 4 words, and 4 x (2 + 1) x 2 words of summaries.
// CHECK-LABEL: kiln.planner @bounded_summarize
// CHECK-LABEL: kiln.planner @bounded_classify
// CHECK-LABEL: kiln.planner @bounded_rank
// CHECK:         kiln.plan_size %c168_i64
// CHECK-LABEL: kiln.kernel @bounded
kiln.kernel @bounded(%sizes: !kiln.tensor<?xi32>, %keep: !kiln.tensor<?x?xi1>) schedule <> {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c4 = arith.constant 4 : i32
  %c128 = arith.constant 128 : i32
  %read = kiln.lookup %sizes[%c1] : <?xi32>[i32]
  %positive = arith.maxsi %read, %c1 : i32
  %x = arith.minsi %positive, %c4 : i32
  %square = arith.muli %x, %x : i32
  %sum = arith.addi %square, %c4 : i32
  %difference = arith.subi %sum, %x : i32
  %count = kiln.floor_div %difference, %c2 : i32
  %is_short = arith.cmpi slt, %read, %c2 : i32
  %end = arith.select %is_short, %x, %c128 : i32
  kiln.work_loop [%count, %x] section %c1 {
  ^bb0(%tile: i32, %batch: i32):
    %tiles = kiln.visible_tiles 1 rows at %tile below %count, columns below %end : <64> {
    ^bb0(%q: i32, %k: i32):
      %sees = kiln.lookup %keep[%batch, %k] : <?x?xi1>[i32, i32]
      kiln.yield %sees : i1
    }
    "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
  }
}

// -----

// The lanes go the way in which the table is dense, which here is along the rows.
// CHECK-LABEL: kiln.planner @transposed_summarize
// CHECK-LABEL: kiln.planner @transposed_classify
// CHECK:         scf.while {{.*}} : (i32, i1, i1)
// CHECK:         kiln.lookup %{{.*}}[%[[COLUMN:[^,]*]], %{{.*}}]
// CHECK-NOT:     kiln.lookup
// CHECK:         kiln.lookup %{{.*}}[%[[COLUMN]], %{{.*}}]
// CHECK-LABEL: kiln.planner @transposed_rank
// CHECK-LABEL: kiln.kernel @transposed
kiln.kernel @transposed(%keep: !kiln.tensor<?x?xi1>) schedule <> {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  kiln.work_loop [%c1] section %c1 {
  ^bb0(%tile: i32):
    %tiles = kiln.visible_tiles 64 rows at %c0 below %c128, columns below %c128 : <64> {
    ^bb0(%row: i32, %column: i32):
      %sees = kiln.lookup %keep[%column, %row] : <?x?xi1>[i32, i32]
      kiln.yield %sees : i1
    }
    "test.use"(%tiles) : (!kiln.tiles<64>) -> ()
  }
}
