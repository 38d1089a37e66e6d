"""The enumerators from which kiln.h builds expressions."""

# The names of kiln_dtype, kiln_field and kiln_op, in the order of their values.
DTYPES = ("bool", "int32", "int64", "float16", "bfloat16", "float32", "float64")
FIELDS = ("b", "h", "q", "k", "q_pos", "q_len", "k_len", "score")
OPS = (
    *("add", "subtract", "multiply", "divide", "modulo", "negate", "abs", "min", "max", "clamp"),
    *("and", "or", "xor", "not", "shift_left", "shift_right", "equal", "not_equal", "less"),
    *("less_equal", "greater", "greater_equal", "select", "to_int", "to_float", "exp", "exp2"),
    *("log", "pow", "sqrt", "tanh", "erf", "sin", "cos", "sigmoid", "minimum", "maximum"),
    *("clamp_min", "clamp_max", "floor", "rint", "fmod", "expm1", "log2", "log10", "log1p"),
    *("atan2", "to_double", "round_to_f16", "round_to_bf16"),
)
