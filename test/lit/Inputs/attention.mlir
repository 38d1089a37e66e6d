// Causal attention in the sequential form, as the DSL traces it.

!tensor = !kiln.tensor<?x?x?x128xbf16>
!tile = !kiln.tile<128x128xbf16>
!acc = !kiln.tile<128x128xf32>
!vector = !kiln.tile<128x1xf32>
!state = !kiln.softmax<<128x1xf32>>

kiln.kernel @attention(%Q: !tensor, %K: !tensor, %V: !tensor, %O: !tensor,
                       %LSE: !kiln.tensor<?x?x?x1xf32>, %scale: f32)
    schedule <outer_stages = 2, lag = 1, ping_pong = 1, dynamic_order = 1, staged_store = 2> {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %c127 = arith.constant 127 : i32
  %c128 = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %hidden = arith.constant 0xFF800000 : f32
  %batch = kiln.extent %Q[0] : !tensor
  %heads = kiln.extent %Q[1] : !tensor
  %q_len = kiln.extent %Q[2] : !tensor
  %k_len = kiln.extent %K[2] : !tensor
  %shift = arith.subi %k_len, %q_len : i32
  %padded = arith.addi %q_len, %c127 : i32
  %tiles = kiln.floor_div %padded, %c128 : i32
  kiln.work_loop [%tiles, %heads, %batch] section %c4 {
  ^bb0(%tile: i32, %h: i32, %b: i32):
    %row = arith.muli %tile, %c128 : i32
    %query = kiln.load %Q[%b, %h, %row, %c0] : !tensor -> !tile
    %visible = kiln.visible_tiles 128 rows at %row below %q_len, columns below %k_len : <128> {
    ^bb0(%q: i32, %k: i32):
      %q_pos = arith.addi %q, %shift : i32
      %sees = arith.cmpi sle, %k, %q_pos : i32
      kiln.yield %sees : i1
    }
    %zeros = kiln.map() : () -> !acc {
      kiln.yield %zero : f32
    }
    %fresh = kiln.softmax_init : !state
    %out, %softmax = kiln.tile_loop %visible : <128> carrying(%zeros, %fresh) : !acc, !state {
    ^bb0(%column: i32, %partial: i1, %acc: !acc, %state: !state):
      %key = kiln.load %K[%b, %h, %column, %c0] : !tensor -> !tile
      %key_t = kiln.transpose %key : !tile -> !tile
      %s = kiln.mma %query, %key_t : !tile, !tile -> !acc
      %masked = kiln.mask %s at [%row, %column] below %k_len if %partial fill %hidden : !acc {
      ^bb0(%q: i32, %k: i32):
        %q_pos = arith.addi %q, %shift : i32
        %sees = arith.cmpi sle, %k, %q_pos : i32
        kiln.yield %sees : i1
      }
      %weights, %rescale, %next = kiln.softmax_step %state, %masked scale %scale : !state, !acc
      %p = kiln.map(%weights) : (!acc) -> !tile {
      ^bb0(%x: f32):
        %y = arith.truncf %x : f32 to bf16
        kiln.yield %y : bf16
      }
      %value = kiln.load %V[%b, %h, %column, %c0] : !tensor -> !tile
      %rescaled = kiln.map(%acc, %rescale) : (!acc, !vector) -> !acc {
      ^bb0(%x: f32, %factor: f32):
        %y = arith.mulf %x, %factor : f32
        kiln.yield %y : f32
      }
      %o = kiln.mma %p, %value plus %rescaled : !tile, !tile -> !acc
      kiln.yield %o, %next : !acc, !state
    }
    %sum, %lse, %remainder = kiln.softmax_finish %softmax : !state
    %result = kiln.map(%out, %sum) : (!acc, !vector) -> !tile {
    ^bb0(%x: f32, %divisor: f32):
      %y = arith.divf %x, %divisor : f32
      %z = arith.truncf %y : f32 to bf16
      kiln.yield %z : bf16
    }
    kiln.store %result, %O[%b, %h, %row, %c0] : !tile, !tensor
    kiln.store %lse, %LSE[%b, %h, %row, %c0] : !vector, !kiln.tensor<?x?x?x1xf32>
  }
}
