import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from kernpatch import Codemod, Context, Document, Edit, Example, Fix, Node, Outcome, Refusal, Remark, Site
from kernpatch.analysis.rust import MethodCall, declaration
from kernpatch_codemods.cudarc_upgrade.launch import LAUNCHES, to_builder, traced
from kernpatch_codemods.cudarc_upgrade.memory import COMMON, MOVED, RENAMED, move, to_stream
from kernpatch_codemods.cudarc_upgrade.modules import to_module
from kernpatch_codemods.cudarc_upgrade.syntax import File, Unsupported

# Methods of the old device that have no one counterpart.
_GONE = {
    "has_func": "modules are no longer kept by name; keep what `load_module` returns",
    "cu_stream": "a context has no stream; use `default_stream().cu_stream()`, which returns a value",
    "cu_primary_ctx": "it is now `cu_ctx`, and returns a value instead of a reference",
    "cu_device": "it now returns a value instead of a reference",
}
# Functions that took a device and now take a stream.
_LIBRARIES = {"CudaBlas": "new", "CudaBlasLT": "new", "CudaRng": "new", "Cudnn": "new", "Comm": "from_rank"}


class CudarcUpgrade(Codemod):
    """Move Rust code from cudarc 0.13, or any later version, to the API of 0.19.

    - `CudaDevice` becomes `CudaContext`. Copies and allocations move to its `default_stream()`, the stream
      that the old device used: `htod_sync_copy` becomes `clone_htod`, `dtoh_sync_copy` becomes `clone_dtoh`,
      and so on. The deprecated `memcpy_stod` and `memcpy_dtov` are renamed too.
    - A launch with a tuple becomes `launch_builder` with one `arg` for each item.
    - `load_ptx` and `get_func` in one function become `load_module` and `load_function`.
    - Forked streams and the handles of cuBLAS, cuRAND, cuDNN and NCCL follow.

    A file's edits land together. Raise the version in `Cargo.toml` yourself; a remark reminds you. The code
    builds again once the refused sites are done by hand.

    It refuses a launch with no single device in scope, with raw pointers for arguments, or with an argument
    that may be a value or a reference; a module that is looked up in another function; `new_with_stream`;
    `device_ptr()`; and calls that may go to a wrapper with the same method names, such as candle's device.
    """

    name = "cudarc-upgrade"
    languages = ("rust",)
    triggers = (
        "cudarc",
        "CudaDevice",
        "LaunchAsync",
        "LaunchConfig",
        "load_ptx",
        "get_func",
        "_zeros",
        ".alloc",
        *MOVED,
        *RENAMED,
    )
    examples = (
        Example(
            language="rust",
            before="""\
use cudarc::driver::{CudaDevice, DriverError, LaunchAsync, LaunchConfig};

fn double(ptx: Ptx, host: &[f32]) -> Result<Vec<f32>, DriverError> {
    let dev = CudaDevice::new(0)?;
    dev.load_ptx(ptx, "scale", &["scale"])?;
    let f = dev.get_func("scale", "scale").unwrap();
    let mut x = dev.htod_sync_copy(host)?;
    let cfg = LaunchConfig::for_num_elems(host.len() as u32);
    unsafe { f.launch(cfg, (&mut x, 2.0f32)) }?;
    dev.dtoh_sync_copy(&x)
}
""",
            after="""\
use cudarc::driver::{CudaContext, DriverError, PushKernelArg, LaunchConfig};

fn double(ptx: Ptx, host: &[f32]) -> Result<Vec<f32>, DriverError> {
    let dev = CudaContext::new(0)?;
    let module = dev.load_module(ptx)?;
    let f = module.load_function("scale").unwrap();
    let mut x = dev.default_stream().clone_htod(host)?;
    let cfg = LaunchConfig::for_num_elems(host.len() as u32);
    unsafe { dev.default_stream().launch_builder(&f).arg(&mut x).arg(&2.0f32).launch(cfg) }?;
    dev.default_stream().clone_dtoh(&x)
}
""",
        ),
        Example(
            language="rust",
            before="fn read(stream: &Arc<CudaStream>, x: &CudaSlice<f32>) { stream.memcpy_dtov(x); }\n",
            after="fn read(stream: &Arc<CudaStream>, x: &CudaSlice<f32>) { stream.clone_dtoh(x); }\n",
        ),
        Example(
            language="rust",
            note="This `CudaDevice` is candle's.",
            unchanged="use candle::CudaDevice;\n\nfn f(dev: &CudaDevice) { dev.alloc_zeros::<f32>(4); }\n",
        ),
        Example(
            language="rust",
            note="Refused: there is no device whose stream could launch it.",
            unchanged="fn go(f: CudaFunction, c: LaunchConfig) { unsafe { f.launch(c, (1,)) }.unwrap(); }\n",
        ),
    )

    def run(self, document: Document, context: Context) -> Iterable[Outcome]:
        upgrade = _Upgrade(File(document, context.project), context)
        upgrade.modules()
        upgrade.memory()
        upgrade.names()
        upgrade.libraries()
        upgrade.launches()
        yield from upgrade.refusals
        if upgrade.sites:
            yield Fix(tuple(upgrade.edits), tuple(sorted(upgrade.sites, key=lambda site: site.offset)))
            yield from _manifest(upgrade.file, upgrade.sites[0])


class _Upgrade:
    def __init__(self, file: File, context: Context) -> None:
        self.file = file
        self.context = context
        self.document = file.document
        self.edits: list[Edit] = []
        self.sites: list[Site] = []
        self.refusals: list[Refusal] = []
        self.old = b"LaunchAsync" in self.document.source.data or bool(file.device_names)

    def attempt(self, node: Node, message: str, rewrite: Callable[[], list[Edit]]) -> None:
        if self.context.selects_at(self.document, node.start):
            try:
                edits = rewrite()  # may take edits out of the list
                self.edits += edits
                self.sites.append(self.document.site(node, message))
            except Unsupported as reason:
                self.refuse(node, str(reason))

    def rename(self, node: Node, name: str) -> None:
        self.attempt(node, f"`{node.text}` is now `{name}`", lambda: [self.document.replace(node, name)])

    def refuse(self, node: Node, reason: str) -> None:
        self.refusals.append(Refusal(self.document.site(node, reason)))

    def _reaches_cudarc(self, call: MethodCall) -> bool:
        """Whether a method that only cudarc should have is really cudarc's."""
        name = call.name.text
        if self.file.is_device(call.receiver) or not (self.file.wrapped or self.file.defines("fn", name)):
            return True
        if not self.file.defines("fn", name):
            self.refuse(call.name, f"`{call.receiver.text}` may be a wrapper with a `{name}` of its own")
        return False

    def modules(self) -> None:
        done: list[Node] = []

        def rewrite(load: MethodCall) -> list[Edit]:
            edits, users = to_module(self.file, load)
            done.extend(user.node for user in users)
            self.sites += [
                self.document.site(user.name, "`get_func` is now `load_function`") for user in users
            ]
            return edits

        for load in self.file.calls("load_ptx"):
            if len(load.arguments) == 3 and self._reaches_cudarc(load):
                self.attempt(load.name, "`load_ptx` is now `load_module`", partial(rewrite, load))
        for call in self.file.calls("get_func"):
            if len(call.arguments) == 2 and call.node not in done and not self.file.defines("fn", "get_func"):
                self.refuse(call.name, _GONE["has_func"])

    def memory(self) -> None:
        file = self.file
        moved = [c for c in file.calls(*MOVED) if _fits(c, MOVED) and self._reaches_cudarc(c)]
        known = {(call.node.enclosing("function_item"), call.receiver.text) for call in moved}
        for call in (call for call in file.calls(*COMMON) if _fits(call, COMMON)):
            if (call.node.enclosing("function_item"), call.receiver.text) in known or file.is_device(
                call.receiver
            ):
                moved.append(call)
            elif self.old and call.name.text.endswith("_zeros") and not file.defines("fn", call.name.text):
                self.refuse(
                    call.name, f"if `{call.receiver.text}` is a device, call this on its `default_stream()`"
                )
        for call in moved:
            new = (MOVED | COMMON)[call.name.text][0]
            self.attempt(
                call.name, f"`{call.name.text}` is now a stream's `{new}`", partial(move, file, call)
            )
        for call in file.calls(*RENAMED):
            declared, value = declaration(call.receiver)
            if re.search(
                r"CudaStream|stream\(\)\??$", declared or (value or call.receiver).text
            ) or self._reaches_cudarc(call):
                self.rename(call.name, RENAMED[call.name.text])
        for call in file.calls("wait_for_default"):
            text = f"join(&{call.receiver.text}.context().default_stream())"
            edit = self.document.edit(call.name.start, call.node.end, text)
            self.attempt(call.name, "`wait_for_default` is now `join`", partial(list, [edit]))
        for call in file.calls(*_GONE):
            if file.is_device(call.receiver):
                self.refuse(call.name, _GONE[call.name.text])
        for call in file.calls("device_ptr", "device_ptr_mut", "device") if self.old else ():
            if call.name.text != "device" and not call.arguments:
                self.refuse(
                    call.name, "it now takes a stream, and returns a guard that must outlive the pointer"
                )
            elif call.name.text == "device" and "CudaSlice" in (declaration(call.receiver)[0] or ""):
                edit = self.document.replace(call.name, "context().clone")
                self.attempt(call.name, "`device` is now `context`", partial(list, [edit]))

    def names(self) -> None:
        file = self.file
        for name in file.device_names:
            path = name.parent if name.role == "path" else name.parent and name.parent.parent
            member = path.field("name") if path and path.kind == "scoped_identifier" else None
            if member and member.text == "new_with_stream":
                self.refuse(
                    member, "make a context and its `new_stream()`, and use that for `default_stream()`"
                )
            elif member and member.text == "count":
                self.rename(member, "device_count")
            self.rename(name, "CudaContext")
        for name in file.names("LaunchAsync"):
            if name.enclosing("use_declaration") and not file.names("PushKernelArg"):
                self.rename(name, "PushKernelArg")
            else:
                self.refuse(name, "the trait is gone; push each argument with `PushKernelArg`")
        for name in file.names("CudaStream") if self.old else ():
            if (
                name.kind == "type_identifier"
                and name.parent
                and name.parent.kind in ("field_declaration", "parameter")
            ):
                self.rename(name, "Arc<CudaStream>" if file.names("Arc") else "std::sync::Arc<CudaStream>")

    def libraries(self) -> None:
        for name in (name for library in _LIBRARIES for name in self.file.names(library)):
            call, maker = name.enclosing("call_expression"), f"{name.text}::{_LIBRARIES[name.text]}"
            function = call.children[0] if call else None
            if call is None or function is None or not function.contains(name):
                continue
            if function.text.endswith("Comm::from_devices") and self.old:
                self.refuse(name, "`from_devices` now takes streams")
            for device in call.children[-1].children if function.text.endswith(maker) else ():
                if self.file.is_device(device):
                    self.attempt(device, f"`{maker}` now takes a stream", partial(to_stream, device))

    def launches(self) -> None:
        for call in self.file.calls(*LAUNCHES):
            if len(call.arguments) != LAUNCHES[call.name.text]:
                continue
            if traced(self.file, call) or (self.old and not self.file.defines("fn", call.name.text)):
                self.attempt(
                    call.name, "a launch now goes through `launch_builder`", partial(self._launch, call)
                )

    def _launch(self, call: MethodCall) -> list[Edit]:
        """The launch is written anew, so it takes in the edits that lie inside it."""
        taken: list[Edit] = []

        def text(node: Node) -> str:
            inside = sorted(edit for edit in self.edits if node.start <= edit.start and edit.end <= node.end)
            data = self.document.source.data[node.start : node.end]
            for edit in reversed(inside):
                data = data[: edit.start - node.start] + edit.text + data[edit.end - node.start :]
            taken.extend(inside)
            return data.decode("utf-8", "surrogateescape")

        edits = to_builder(self.file, call, text)
        gone = {e for e in taken if any(new.start <= e.start < new.end for new in edits)}
        self.edits[:] = [edit for edit in self.edits if edit not in gone]
        return edits


def _fits(call: MethodCall, methods: dict[str, tuple[str, str]]) -> bool:
    return len(call.arguments) == len(methods[call.name.text][1])


def _manifest(file: File, site: Site) -> Iterator[Remark]:
    """A reminder, if the nearest `Cargo.toml` that gives cudarc's version asks for an older one."""
    folders = file.document.path.split("/")[:-1]
    for depth in range(len(folders), -1, -1):
        path = "/".join([*folders[:depth], "Cargo.toml"])
        found = re.search(
            rb'(?:^cudarc\s*=\s*(?:\{[^}]*?version\s*=\s*)?|dependencies\.cudarc\][^[]*?version\s*=\s*)"\D*0\.(\d+)',
            file.project.snapshot.read(path) or b"",
            re.MULTILINE,
        )
        if found:
            if int(found[1]) < 19:
                yield Remark(
                    Site(site.path, site.offset, f"raise cudarc from 0.{int(found[1])} to 0.19 in {path}")
                )
            return
