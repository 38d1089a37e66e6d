"""The C API's enumerators, by the words that a trace's text has for them."""

from . import _c_api as c


def _enumerators(prefix: str) -> dict[str, int]:
    names = (name for name in vars(c) if name.startswith(prefix))
    return {name.removeprefix(prefix).lower(): getattr(c, name) for name in names}


OPS = _enumerators("KILN_OP_")
FIELDS = _enumerators("KILN_FIELD_")
DTYPES = {"bool": c.KILN_BOOL, "int32": c.KILN_I32, "int64": c.KILN_I64, "float16": c.KILN_F16}
DTYPES |= {"bfloat16": c.KILN_BF16, "float32": c.KILN_F32, "float64": c.KILN_F64}
