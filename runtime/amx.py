"""The function by which a program asks Linux whether it may use Intel's AMX."""

from __future__ import annotations

MAY_USE_AMX = "lamina.may_use_amx"
"""`bool ()`. It asks only once. Linux never takes the permission back, and a fork inherits it."""

_ARCH_PRCTL = 158
_GET_PERMISSIONS, _REQUEST_PERMISSION = 0x1022, 0x1023
_TILE_DATA = 18


def permission_source(*, requests: bool) -> str:
    """The LLVM text of `MAY_USE_AMX`.

    The permission makes every signal's frame larger, in the whole process. So an export leaves the
    request to its caller, and only looks whether that was granted.
    """
    call = f"call i64 (i64, ...) @syscall(i64 {_ARCH_PRCTL}"
    return f"""
; 0 until Linux has answered, and then 1 for no and 2 for yes.
@amx_answer = internal global i8 0

declare i64 @syscall(i64, ...)

define i1 @{MAY_USE_AMX}() nounwind {{
entry:
  %permissions = alloca i64
  %known = load atomic i8, ptr @amx_answer monotonic, align 1
  %is_first = icmp eq i8 %known, 0
  br i1 %is_first, label %ask, label %done

ask:
  store i64 0, ptr %permissions
  {f"{call}, i64 {_REQUEST_PERMISSION}, i64 {_TILE_DATA})" * requests}
  {call}, i64 {_GET_PERMISSIONS}, ptr %permissions)
  %bits = load i64, ptr %permissions
  %shifted = lshr i64 %bits, {_TILE_DATA}
  %is_granted = trunc i64 %shifted to i1
  %new = select i1 %is_granted, i8 2, i8 1
  ; Of threads that ask at once, the first decides for all.
  cmpxchg ptr @amx_answer, i8 0, i8 %new monotonic monotonic
  br label %done

done:
  %answer = load atomic i8, ptr @amx_answer monotonic, align 1
  %is_allowed = icmp eq i8 %answer, 2
  ret i1 %is_allowed
}}
"""
