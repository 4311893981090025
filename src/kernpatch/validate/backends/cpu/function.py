"""Translates one PTX function to a C function."""

from collections.abc import Sequence

from kernpatch.validate.backends.cpu import instruments
from kernpatch.validate.backends.cpu.flow import Block, Load, Step, barriers_passed, loop_check, read_unset
from kernpatch.validate.backends.cpu.isa import NAMES, find_rule
from kernpatch.validate.backends.cpu.layout import FUNCTION_REGION, REGION_SHIFT
from kernpatch.validate.backends.cpu.loads import PLACEHOLDER, spell_out_loads
from kernpatch.validate.backends.cpu.operands import Operands, Register, Storage
from kernpatch.validate.backends.cpu.program import Program, Site
from kernpatch.validate.backends.cpu.sweep import Sweep, can_sweep
from kernpatch.validate.backends.protocol import Line
from kernpatch.validate.backends.ptx.model import (
    Address,
    Form,
    Function,
    Instruction,
    Label,
    Location,
    Name,
    Operand,
    PtxError,
    Scope,
    Statement,
    Variable,
)
from kernpatch.validate.backends.ptx.parser import parse_body, parse_operands

MAX_LOCAL_BYTES = 1 << 20  # twice a GPU's, for twins
MAX_INSTRUCTIONS = 1 << 20

# Functions that the driver provides. `{0}` is the result if there is one, else the first argument.
_BUILT_IN = {
    "__assertfail": (5, "kp_assert(t, *(u64 *){0}, {site});"),
    "malloc": (2, "*(u64 *){0} = kp_malloc(t, *(u64 *){1}, {site});"),
    "free": (1, "kp_free(t, *(u64 *){0}, {site});"),
    "vprintf": (3, "*(u32 *){0} = 0;"),  # a kernel's printing is no part of its result
}
_POISON = {"f32": "F32(kp.poison)", "f64": "F64(kp.poison)", "u8": "kp.poison >> 63"}
_PROLOGUE = """const u32 watching = kp.watching, poke = kp.poke, depth = t->depth; u64 *restrict hit = t->hit;
const u32 ctaid[] = {{t->ctaid[0], t->ctaid[1], t->ctaid[2]}}; u8 *const params = kp.params;
if ((char *)__builtin_frame_address(0) < t->stack_end) kp_stop(t, STOP_STACK, {site});"""
_ENDS_BLOCK = ("bra", "brx", "ret", "exit", "trap", "call", "bar", "barrier")


def c_name(program: Program, function: Function) -> str:
    return f"function{program.layout.address(function) - (FUNCTION_REGION << REGION_SHIFT)}"


def signature(program: Program, function: Function) -> str:
    count = len(function.results) + len(function.parameters)
    return f"static void {c_name(program, function)}(Thread *t{''.join(f', u8 *m{i}' for i in range(count))})"


class FunctionTranslator:
    """Implements `isa.table.Context`."""

    def __init__(self, program: Program, function: Function) -> None:
        self.operands = Operands(program.layout)
        self.site = 0
        self.in_library = False
        self._program = program
        self._function = function
        self._blocks: list[Block] = []
        self._steps: list[Step] = []
        self._labels: list[dict[str, tuple[Block, Label]]] = []
        self._lines: tuple[Line, ...] = ()
        self._has_own_line = False
        self._barriers = 0
        self._pokes = dict(program.instruments.pokes)

    def translate(self) -> str:
        program, function = self._program, self._function
        if function.is_entry:
            for parameter, offset in zip(function.parameters, program.offsets, strict=True):
                self.operands.declare(parameter, offset, owned=False)
        else:
            for parameter in (*function.results, *function.parameters):
                if parameter.space != "param":
                    raise PtxError(f"`{function.name}` takes registers as parameters")
                self.operands.declare(parameter, owned=False)
        statements = parse_body(function.body or "")
        scopes = iter(_labels_by_scope(statements))
        self._labels.append(next(scopes))
        self._place(Block())
        for statement in statements:
            if isinstance(statement, Instruction):
                self._instruction(statement)
            elif isinstance(statement, Location):
                self._locate(statement)
            elif isinstance(statement, Variable):
                self.operands.declare(statement)
            elif isinstance(statement, Label):
                self._place(self._labels[-1][statement.name][0])
            elif statement.opens:
                self.operands.open_scope()
                self._labels.append(next(scopes))
            else:
                self.operands.close_scope()
                self._labels.pop()
        program.blocks += [
            (frozenset(block.lines), [it.opcode for it in block.steps]) for block in self._blocks
        ]
        if "%envreg1" in self.operands.specials:
            program.features.add("grid")
        return self._text()

    def _place(self, block: Block, falls_through: bool = True) -> None:
        block.number = len(self._program.blocks) + len(self._blocks)
        block.first_step = len(self._steps)
        if self._blocks and falls_through:
            self._blocks[-1].successors.append(block)
        self._blocks.append(block)

    def _locate(self, location: Location) -> None:
        files = self._program.layout.module.files
        lines = tuple((files[file], line) for file, line in location.stack if line and file in files)
        self._has_own_line = bool(location.stack[0][1])
        if lines:
            self._lines = lines
            self._blocks[-1].lines.update(lines)
            self.in_library = any("/cub/" in path for path, _ in lines)

    def _instruction(self, instruction: Instruction) -> None:
        program, names, block = self._program, self.operands, self._blocks[-1]
        self.site = len(program.sites)
        if self.site == MAX_INSTRUCTIONS:
            raise PtxError(f"the kernel has more than {MAX_INSTRUCTIONS} instructions")
        program.sites.append(Site(self._lines))
        step = Step(self.site, instruction.opcode, guarded=bool(instruction.guard))
        self._steps.append(step)
        block.steps.append(step)
        if self._has_own_line and len(block.steps) == 1:
            block.lines.update(self._lines)
        step.reads, step.writes = names.reads, names.writes = [], []
        code = self._code(instruction)
        guard = instruction.guard
        step.code = f"if ({names.read(guard, 'pred')}) {{ {code} }}" if guard else f"{{ {code} }}"
        if self.site not in program.unsupported:
            self._instrument(instruction, step)
        name = instruction.opcode.partition(".")[0]
        if instruction.opcode.startswith("ld.local") and program.unset is None:
            program.unset = self.site
        step.leaves = name in ("ret", "exit", "trap")
        if name in ("st", "atom", "red") or (name == "bra" and guard):
            block.does_work |= self._has_own_line or not self._lines
        if name in _ENDS_BLOCK:
            block.successors += step.targets
            self._place(Block(), falls_through=bool(guard) or not (step.leaves or step.targets))

    def _instrument(self, instruction: Instruction, step: Step) -> None:
        program, spot = self._program, (self._function.name, len(self._steps) - 1)
        if spot in self._pokes:
            step.code += instruments.poke(
                self._pokes[spot], self.site, Form.of(instruction.opcode), self.operands.writes
            )
        if spot in program.instruments.watched:
            self.operands.reads = []  # watching is no use of a register
            operands = parse_operands(instruction.operands)
            first, last = instruments.watch(
                len(program.watched), Form.of(instruction.opcode), operands, instruction.guard, self.operands
            )
            step.code = f"{first}{step.code}{last}"
            program.watched.append((spot, self._blocks[-1].number))

    def _code(self, instruction: Instruction) -> str:
        reason = ""
        try:
            operands = parse_operands(instruction.operands)
            if found := find_rule(instruction.opcode, len(operands)):
                code = found[0].emit(self, found[1], operands)
                self._program.rules.add(found[0])
                return code
        except PtxError as error:
            reason = f" ({error})" if instruction.opcode.partition(".")[0] in NAMES else ""
        self._program.unsupported[self.site] = f"`{instruction.opcode}`{reason}"
        return f"kp_stop(t, STOP_UNSUPPORTED, {self.site});"

    def uses(self, feature: str) -> None:
        self._program.features.add(feature)

    def depends_on_others(self, polls: bool = False) -> None:
        self._steps[-1].external = True
        self._steps[-1].polls = polls

    def pauses(self) -> None:
        self._steps[-1].pauses = True

    def load(self, address: Operand, size: int, access: int, shared: bool) -> str:
        code = self.operands.address(address)
        assert isinstance(address, Address)
        base = self.operands.find(address.base) if address.base else None
        register = base if isinstance(base, Register) and (shared or base.type in ("u64", "s64")) else None
        self._steps[-1].load = Load(code, register, address.offset, size, access, shared)
        return PLACEHOLDER

    def stores(self, space: str, size: int) -> None:
        narrowest = self._program.narrowest_store
        for name in [space] if space in narrowest else narrowest:
            narrowest[name] = min(narrowest[name], size)

    def barrier_bit(self) -> int:
        if not self._function.is_entry or self._barriers == 64:
            return 0
        self._blocks[-1].barriers = 1 << self._barriers
        self._barriers += 1
        return self._blocks[-1].barriers

    def _label(self, label: Operand) -> tuple[Block, Label]:
        for scope in reversed(self._labels):
            if isinstance(label, Name) and label.text in scope:
                return scope[label.text]
        raise PtxError("its label is unknown")

    def jump(self, label: Operand) -> str:
        targets = self._steps[-1].targets
        targets.append(self._label(label)[0])
        return f"JUMP{len(targets) - 1};"  # spelled out when all blocks are placed

    def jump_table(self, label: Operand) -> Sequence[Operand]:
        return [Name(target) for target in self._label(label)[1].targets]

    def call(self, target: Operand, arguments: Sequence[Operand]) -> str:
        memory = [self.operands.find(item.text) if isinstance(item, Name) else None for item in arguments]
        storage = [item for item in memory if isinstance(item, Storage)]
        if len(storage) != len(arguments):
            raise PtxError("its arguments are not in parameter memory")
        passed = "".join(f", {item.c}" for item in storage)
        callee = self.operands.find(target.text) if isinstance(target, Name) else None
        if not isinstance(callee, Function):
            address = self.operands.read(target, "u64")
            pointer = f"callee(t, {address}, {len(storage)}, {self.site})"
            return f"((void (*)(Thread *{', u8 *' * len(storage)})){pointer})(t{passed});"
        if callee.body is None:
            count, code = _BUILT_IN.get(callee.name, (-1, ""))
            if count != len(storage):
                raise PtxError(f"to `{callee.name}`, which is defined elsewhere")
            return code.format(*(item.c for item in storage), site=self.site)
        wanted = [parameter.size for parameter in (*callee.results, *callee.parameters)]
        if callee.is_entry or wanted != [item.variable.size for item in storage]:
            raise PtxError(f"its arguments do not fit `{callee.name}`")
        return f"{c_name(self._program, callee)}(t{passed});"

    def _text(self) -> str:
        function = self._function
        registers = self.operands.registers.values()
        passed = barriers_passed(self._blocks) if self._barriers else {}
        macros = {
            **{f"NAN_{register.c}": "canonical" if register.escapes else "" for register in registers},
            "EXIT": "goto leave" if function.is_entry else "kp_exit(t)",
        }
        memory, macros["FRAME"] = self._memory()
        unset = read_unset(self._blocks)
        if unset:
            self._program.unset = min(unset.values())
            self._program.unset_float |= any(it.type[0] == "f" for it in unset)
        body = [
            f"{it.type} {it.c} = {_POISON.get(it.type, 'kp.poison') if it in unset else 0};"
            for it in registers
        ]
        body += ["u32 carry = 0; s32 fuel = FUEL;", *memory]
        sweeps = function.is_entry and can_sweep(self._blocks, list(self.operands.storage.values()))
        for block in self._blocks:
            spell_out_loads(block)
        sweep = Sweep(self._blocks) if sweeps else None
        macros["THREAD"] = "index" if sweep else "t->index"
        for block in self._blocks:
            counted = block.steps or block.lines
            body.append(f"b{block.number}:;" + (f" hit[{block.number}]++;" if counted else ""))
            if block in passed:
                body.append(f"{'own->stop.' if sweep else 't->'}passed |= {passed[block]}ull;")
            body += [self._with_jumps(step, block.first_step + i) for i, step in enumerate(block.steps)]
        framed = any(it.addressed for it in self.operands.storage.values())
        body.append("leave:;" + " t->depth = depth;" * framed)
        if sweep:
            body, self._program.parked_bytes = sweep.around(body), sweep.parked_bytes
        head = "void kp_kernel(Thread *t)" if function.is_entry else signature(self._program, function)
        site = self._steps[0].site if self._steps else 0
        text = "\n".join([head, "{", _PROLOGUE.format(site=site), *body, "}"])
        return "\n".join(
            [
                *(f"#define {name} {value}" for name, value in macros.items()),
                text,
                *(f"#undef {name}" for name in macros),
            ]
        )

    def _memory(self) -> tuple[list[str], str]:
        """Declarations of parameter and local memory, and the frame that local accesses try first."""
        site = self._steps[0].site if self._steps else 0
        lines = []
        frame, total = "0, 0, 0", 0
        for item in self.operands.storage.values():
            size = item.variable.size
            total += size
            if item.offset is not None:
                lines.append(f"u8 *{item.c} = params + {item.offset};")
            elif item.owned:
                lines.append(f"u8 {item.c}[{size + 1}] __attribute__((aligned(16)));")
                if item.variable.space == "local":
                    lines.append(f"__builtin_memset({item.c}, kp.poison, {size});")
            if item.addressed:
                lines.append(f"u32 {item.c}_at = kp_push_frame(t, {item.c}, {size}, {site});")
                if item.variable.space == "local" or frame[0] == "0":
                    frame = f"{item.c}, {item.c}_at, {size}"
        if total > MAX_LOCAL_BYTES:
            raise PtxError(f"a thread has more than {MAX_LOCAL_BYTES} bytes of local memory")
        spills = len(self.operands.storage) + len(self.operands.registers) + len(self._steps)
        self._program.frame_bytes += total + 32 * spills
        return lines, frame

    def _with_jumps(self, step: Step, index: int) -> str:
        code = step.code
        for number, target in enumerate(step.targets):
            jump = f"goto b{target.number};"
            if target.first_step <= index:
                kind, state, waits = loop_check(self._steps, target.first_step, index)
                if waits:
                    self.uses("polls")
                head = step.site - (index - target.first_step)
                tick = f"RARELY(kp_tick, {_digest(state)}, {step.site}, 4 * {head} + {kind})"
                jump = f"if (UNLIKELY(--fuel < 0)) fuel = {tick}; {jump}"
            code = code.replace(f"JUMP{number};", jump)
        return code


def _digest(registers: Sequence[Register] | None) -> str:
    if registers is None:
        return "++t->clock"  # unknown progress counts as progress
    code = "0ull"
    for register in registers:
        bits = f"B{register.type[1:]}({register.c})" if register.type[0] == "f" else register.c
        code = f"({code} * 0x9e3779b97f4a7c15ull + {bits})"
    return code


def _labels_by_scope(statements: Sequence[Statement]) -> list[dict[str, tuple[Block, Label]]]:
    """Inline assembly repeats its labels, each time inside braces. Scopes are listed as they open."""
    scopes: list[dict[str, tuple[Block, Label]]] = [{}]
    stack = [scopes[0]]
    for statement in statements:
        if isinstance(statement, Label):
            if statement.name in stack[-1]:
                raise PtxError(f"the label `{statement.name}` stands twice")
            stack[-1][statement.name] = Block(), statement
        elif isinstance(statement, Scope) and statement.opens:
            scopes.append({})
            stack.append(scopes[-1])
        elif isinstance(statement, Scope):
            stack.pop()
            if not stack:
                raise PtxError("a brace closes nothing")
    return scopes
