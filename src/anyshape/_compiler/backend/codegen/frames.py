"""Writes the program as a function that can stop at a shared kernel and resume there (native/ash_together.h)."""

from __future__ import annotations

from anyshape._compiler.backend.codegen.writer import Writer

_FIELD = "f->"
_ENTRIES = """static int32_t run(ash_call *call, const int64_t *sizes) {
  variables f;
  f.frame = (ash_frame){.threads = call->threads};
  return resume(call, sizes, &f.frame);
}

void ash_entry_together(ash_call *lead, ash_member *members, int32_t count) {
  ash_run_members(lead, members, count, resume, sizeof(variables));
}
"""


class FrameWriter(Writer):
    """Every variable that it names is a field of the frame, and so outlasts a stop."""

    def __init__(self) -> None:
        super().__init__()
        self._fields: dict[str, str] = {}
        self._stops = 0

    def fresh(self, prefix: str) -> str:
        return _FIELD + super().fresh(prefix)

    def declaration(self, type: str, name: str) -> str:
        self._fields[name.removeprefix(_FIELD)] = type.removeprefix("const ")
        return name

    def may_stop(self, kernel_call: str) -> str:
        self._stops += 1
        return f"ASH_TRY_OR_STOP({self._stops}, {kernel_call});"

    def functions(self) -> str:
        """The frame's type, `resume`, and the two ways into that."""
        fields = "".join(f"  {type} {name};\n" for name, type in self._fields.items())
        frame = f"typedef struct {{\n  _Alignas(ASH_ALIGNMENT) ash_frame frame;\n{fields}}} variables;\n"
        head = "static int32_t resume(ash_call *call, const int64_t *sizes, ash_frame *frame)"
        return "\n".join([frame, self.text(head), _ENTRIES])
