// Finding and reporting inputs that are wrong in ways that only the device can see.

#ifndef KILN_CHECK_OPS_TD
#define KILN_CHECK_OPS_TD

include "dialect/ScalarOps.td"

def Kiln_CheckedOp : Kiln_RangedOp<"checked"> {
  let summary = "Passes a value on, and records a fault for the host if a condition holds";
  let description = [{
    The result is `value`. If `wrong` holds and the device has no unreported fault, `code` and
    the details become that fault.

    The op is pure, because nothing in a kernel can see the record, and recording twice is the
    same as once. So it goes to whichever role needs `value`, and may run early or not at all.

    ```mlir
    %safe = kiln.checked %page unless %is_outside report %code [%page, %pool]
    ```
  }];
  let arguments = (ins I64:$value, I1:$wrong, I64:$code, Variadic<I64>:$details);
  let results = (outs I64:$result);
  let assemblyFormat = "$value `unless` $wrong `report` $code ` ` `[` $details `]` attr-dict";
  let hasFolder = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = "static constexpr size_t kMaxDetails = 7;";
}

def Kiln_FindFirstOp : Kiln_Op<"find_first", [Pure, SingleBlock]> {
  let summary = "The first number below a count for which a scalar function holds";
  let description = [{
    The result is -1 if there is none. Each thread searches alone, one number at a time.

    ```mlir
    %query = kiln.find_first below %count {
    ^bb0(%i: i32):
      %sees = arith.cmpi sle, %key, %i : i32
      kiln.yield %sees : i1
    }
    ```
  }];
  let arguments = (ins I32:$count);
  let results = (outs I32:$result);
  let regions = (region SizedRegion<1>:$predicate);
  let assemblyFormat = "`below` $count attr-dict-with-keyword $predicate";
  let hasRegionVerifier = 1;
}

#endif // KILN_CHECK_OPS_TD
