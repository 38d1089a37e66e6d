// Runs the exported routine `chain` of test/python/own_kernels.cpp, and prints what Kiln says.

#include <kiln/routine_c.h>

#include <stdio.h>

static void show(kiln_status status) { puts(status == KILN_OK ? "ok" : kiln_last_error()); }

int main(int count, char **words) {
  enum { one = 0x3f80, three = 0x4040 }; // In bf16.
  static _Alignas(16) uint16_t x[2][64] = {{0}, {three}}, y[2][64] = {{0}, {one}}, out[2][64];
  int64_t shape[] = {2, 64}, out_shape[2] = {0};
  const kiln_tensor like = {NULL, {KILN_DL_CPU, 0}, 2, {KILN_DL_BFLOAT, 16, 1}, shape, NULL, 0};
  kiln_tensor tensors[] = {like, like, like};
  tensors[0].data = x, tensors[1].data = y, tensors[2].data = out, tensors[2].shape = out_shape;
  kiln_binding bindings[] = {{"x", KILN_BIND_TENSOR, .tensor = &tensors[0]},
                             {"y", KILN_BIND_TENSOR, .tensor = &tensors[1]},
                             {"factor", KILN_BIND_REAL, .real = 2},
                             {"out", KILN_BIND_TENSOR, .tensor = &tensors[2]}};

  kiln_routine *routine = NULL;
  if (kiln_routine_load(words[count - 1], NULL, &routine) != KILN_OK ||
      kiln_routine_shape(routine, "out", bindings, 3, out_shape) != KILN_OK ||
      kiln_routine_launch(routine, bindings, 4, NULL) != KILN_OK) {
    puts(kiln_last_error());
    return 1;
  }
  const union {
    uint32_t bits;
    float value;
  } result = {(uint32_t)out[1][0] << 16};
  printf("2 x 3^2 + 1 = %g\n", result.value);

  show(kiln_routine_launch(routine, bindings, 3, NULL));
  tensors[1].dtype.code = KILN_DL_FLOAT;
  show(kiln_routine_launch(routine, bindings, 4, NULL));
  bindings[1].name = "z";
  show(kiln_routine_launch(routine, bindings, 4, NULL));
  bindings[1].name = "x";
  show(kiln_routine_launch(routine, bindings, 4, NULL));
  return kiln_routine_destroy(routine);
}
