"""A function's instructions, and where its loops are."""

import dis
from types import CodeType

from ringloader._plan.tracer import interpreter

_SKIPPED = {*interpreter.IGNORED, "GEN_START", "SETUP_FINALLY", "POP_BLOCK"}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
JUMPS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD_NO_INTERRUPT"}


class Listing:
    def __init__(self, code: CodeType) -> None:
        self.instructions: list[dis.Instruction] = []
        self.places: dict[int, int] = {}  # By offset.
        self.has_try = False
        self.lines = {at: n for start, end, n in code.co_lines() for at in range(start, end, 2)}
        for instruction in interpreter.instructions_of(code):
            self.places[instruction.offset] = len(self.instructions)
            self.has_try |= instruction.opname in ("PUSH_EXC_INFO", "SETUP_FINALLY")
            self.instructions += [instruction] * (instruction.opname not in _SKIPPED)
        self.loop_ends = self._find_loops()

    def _find_loops(self) -> dict[int, int]:
        """By their first places. The handlers of exceptions are not followed."""
        ends: dict[int, int] = {}
        seen: set[int] = set()
        waiting = [0]
        while waiting:
            if (at := waiting.pop()) in seen or at == len(self.instructions):
                continue
            seen.add(at)
            name = self.instructions[at].opname
            waiting += [at + 1] * (name not in _ENDS and name not in JUMPS)
            if "JUMP" in name or name == "FOR_ITER":
                waiting.append(target := self.places[self.instructions[at].argval])
                if target <= at:
                    ends[target] = max(ends.get(target, 0), at)
        for head in sorted(ends, reverse=True):
            ends[head] = max(end for at, end in ends.items() if head <= at <= ends[head])
        return ends

    def stored_in_loop(self, head: int) -> set[str]:
        names: set[str] = set()
        for instruction in self.instructions[head : self.loop_ends.get(head, head) + 1]:
            if instruction.opname.startswith(("STORE_FAST", "STORE_DEREF", "DELETE_FAST")):
                value, both = instruction.argval, instruction.opname.endswith("T_STORE_FAST")
                names.update([value] if type(value) is str else value[: 1 + both])
        return names
