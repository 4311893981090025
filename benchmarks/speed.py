"""kernpatch against ast-grep on the same rewrites: `python benchmarks/speed.py FOLDER [--rust FOLDER]`.

The sources are copied to a scratch folder, so that both tools see the same files. Every run is a new process
with an empty result cache, but for the row `again`. Linux only, for the memory figures.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
KERNPATCH, AST_GREP = str(BIN / "kernpatch"), str(BIN / "ast-grep")
SUFFIXES = {"cuda": (".cu", ".cuh"), "rust": (".rs",)}
REWRITES = {
    "cuda": {"rare": ("expf($X)", "__expf($X)"), "common": ("threadIdx.x", "lane_x()")},
    "rust": {"rare": ("$X.exp()", "$X.exp2()"), "common": ("Ok($X)", "Result::Ok($X)")},
}
TARGETS = {"rare": 0.4, "common": 1.0}
ROWS = ("patterns", "catalogue", "again", "hook", "files", "matches", "growth", "length")
# One stretch of a kernel and of its launcher, with work for each codemod that follows values.
ON_THE_DEVICE = """\
  float sum{n} = 0.0f;
  int at{n} = blockIdx.x * width + {n};
  for (int i = 0; i < width; i++) sum{n} += x[at{n} * width + i] * 0.5;
  if (at{n} < 64) sum{n} += __shfl_down(sum{n}, 1);
  y[at{n}] = total = total + expf(sum{n});
"""
ON_THE_HOST = """\
  auto x{n} = x.transpose(0, 1);
  int width{n} = x{n}.size({n} % 2);
  if (width{n} > {n}) rows<<<x.size(0), 32>>>(y.data<float>(), x{n}.data_ptr<float>(), width{n});
"""


class Cost(NamedTuple):
    wall: float
    cpu: float


class Bench:
    def __init__(self, scratch: Path, repeats: int) -> None:
        self.scratch = scratch
        self.repeats = repeats
        # Modules are byte-compiled, as after `pip install`, whatever this shell says.
        unwanted = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
        self.environment = {key: value for key, value in os.environ.items() if key not in unwanted}
        self.environment["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
        self.environment["XDG_CACHE_HOME"] = str(scratch / "cache")
        self.warm = False
        (scratch / "sgconfig.yml").write_text("ruleDirs: []\nlanguageGlobs: {cpp: ['*.cu', '*.cuh']}\n")

    def forget(self) -> None:
        if not self.warm:
            shutil.rmtree(self.scratch / "cache", ignore_errors=True)

    def copy(self, folder: Path, language: str) -> Path:
        target = self.scratch / language
        paths = [p for p in folder.rglob("*") if p.suffix in SUFFIXES[language] and p.is_file()]
        for number, path in enumerate(paths):
            # Neither tool may pass over a folder for its name, and each repository keeps its includes.
            parts = [
                f"{part}_" if part in ("build", "target") else part for part in path.relative_to(folder).parts
            ]
            copy = target.joinpath(*(part.lstrip(".") or str(number) for part in parts))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        print(f"\n{language}: {len(paths)} files, {megabytes(paths):.1f} MB")
        return target

    def recipe(self, name: str, steps: list[dict[str, str]]) -> str:
        path = self.scratch / f"{name}.yaml"
        path.write_text(json.dumps({"steps": steps}))
        return str(path)

    def rewrite(self, language: str, name: str) -> tuple[list[str], list[str]]:
        """The commands of both tools that print the diff of one rewrite."""
        match, replace = REWRITES[language][name]
        recipe = self.recipe(
            f"{language}-{name}", [{"language": language, "match": match, "replace": replace}]
        )
        theirs = [AST_GREP, "run", "-p", match, "-r", replace, "-l", language.replace("cuda", "cpp")]
        return [KERNPATCH, "apply", "--dry-run", recipe], [*theirs, "."]

    def start(self, command: list[str], folder: Path) -> subprocess.Popen[bytes]:
        with open(self.scratch / "out", "wb") as out, open(self.scratch / "err", "wb") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            return subprocess.Popen(command, cwd=folder, env=self.environment, **streams)

    def finish(self, process: subprocess.Popen[bytes]) -> None:
        """`check` exits with 1 when it has something to report."""
        complaint = (self.scratch / "err").read_text(errors="replace")
        if process.wait() not in (0, int("check" in process.args)) or "Traceback" in complaint:
            sys.exit(f"{' '.join(process.args)} failed:\n{complaint[-2000:]}")

    def once(self, command: list[str], folder: Path) -> Cost:
        self.forget()
        started = time.perf_counter()
        process = self.start(command, folder)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        self.finish(process)
        return Cost(wall, usage.ru_utime + usage.ru_stime)

    def peak(self, command: list[str], folder: Path) -> float:
        """Megabytes in all of its processes together. Sampling costs time, so this run is not timed."""
        self.forget()
        process, peak = self.start(command, folder), 0
        while process.poll() is None:
            peak = max(peak, resident(process.pid))
            time.sleep(0.02)
        self.finish(process)
        return peak / 1e6

    def row(
        self,
        label: str,
        target: float,
        ours: tuple[list[str], Path],
        other: tuple[list[str], Path],
        repeats: int,
        change: Callable[[], object] = lambda: None,
    ) -> None:
        """The medians of runs in turn. The runs for memory come first and fill the page cache."""
        peaks = self.peak(*ours), self.peak(*other)
        runs = []
        for _ in range(repeats):
            change()
            runs.append((self.once(*ours), self.once(*other)))
        a, b = (Cost(*map(statistics.median, zip(*side, strict=True))) for side in zip(*runs, strict=True))
        print(
            f"{label:<28} wall {a.wall:6.2f} / {b.wall:5.2f} s = {a.wall / b.wall:5.2f} "
            f"(target {target:g}: {'met' if a.wall / b.wall <= target else 'MISSED'})  "
            f"CPU {a.cpu:6.2f} / {b.cpu:5.2f} s = {a.cpu / b.cpu:5.2f}  peak {peaks[0]:.0f} / {peaks[1]:.0f} MB",
            flush=True,
        )

    def same_work(self, ours: list[str], theirs: list[str], folder: Path) -> bool:
        """Whether kernpatch changed every site that ast-grep did, or said why not."""
        self.once([*ours, "--format", "json"], folder)
        report = json.loads((self.scratch / "out").read_bytes())
        changed, refused = (
            Counter((n["path"], n["line"]) for n in report[k]) for k in ("changes", "skipped")
        )
        self.once([*theirs, "--json=stream"], folder)
        lines = map(json.loads, (self.scratch / "out").read_bytes().splitlines())
        found = Counter((os.path.normpath(m["file"]), m["range"]["start"]["line"] + 1) for m in lines)
        lost = found - changed - refused
        print(
            f"  sites: {(found & changed).total()} in both, {(changed - found).total()} in kernpatch alone, "
            f"{((found - changed) & refused).total()} refused by kernpatch, {lost.total()} in ast-grep alone",
            *(f"{path}:{line}" for path, line in list(lost)[:5]),
            flush=True,
        )
        return lost.total() <= found.total() // 100


def megabytes(paths: list[Path]) -> float:
    return sum(path.stat().st_size for path in paths) / 1e6


def resident(pid: int) -> int:
    """The bytes of a process and its children, with shared pages divided among those that share them."""
    with suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) * 1024
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return own + sum(resident(int(child)) for child in children)
    return 0


def patterns(bench: Bench, language: str, folder: Path) -> bool:
    same = True
    for name, target in TARGETS.items():
        ours, theirs = bench.rewrite(language, name)
        bench.row(
            f"{name}: {REWRITES[language][name][0]}", target, (ours, folder), (theirs, folder), bench.repeats
        )
        same &= bench.same_work(ours, theirs, folder)
    return same


def catalogue(bench: Bench) -> list[str]:
    from kernpatch.recipe.load import Loader

    recipe = bench.recipe(
        "catalogue", [{"recipe": name} for name in Loader().names() if name != "change-signature"]
    )  # which needs options
    return [KERNPATCH, "apply", "--dry-run", recipe]


def again(bench: Bench, folder: Path) -> None:
    """Before each run, a line is added to another file with a kernel."""
    files = sorted(path for path in folder.rglob("*.cu") if b"__global__" in path.read_bytes())
    chance, ours = random.Random(0), catalogue(bench)

    def change() -> None:
        with chance.choice(files).open("a") as file:
            file.write("\n// changed\n")

    bench.once(ours, folder)
    bench.warm = True
    theirs = bench.rewrite("cuda", "rare")[1]
    bench.row("again, one file changed", 1, (ours, folder), (theirs, folder), bench.repeats, change)
    bench.warm = False


def hook(bench: Bench, folder: Path) -> None:
    """On the file of median size among those that the rewrite changes."""
    files = sorted((p for p in folder.rglob("*.cu") if b" expf(" in p.read_bytes()), key=os.path.getsize)
    file = files[len(files) // 2] if files else next(folder.rglob("*.cu"))
    ours = [KERNPATCH, "check", "--hook", bench.rewrite("cuda", "rare")[0][-1], str(file)]
    imports = [sys.executable, "-c", "import typer, yaml, tree_sitter"]
    label = f"the hook on {file.stat().st_size // 1000} kB"
    bench.row(label, 3, (ours, folder), (imports, folder), 3 * bench.repeats)


def more_files(bench: Bench, folder: Path, label: str, target: float, ours: list[str]) -> None:
    large = bench.scratch / "large"
    for number in range(0 if large.exists() else 10):
        shutil.copytree(folder, large / str(number), copy_function=shutil.copyfile)
    bench.row(label, target, (ours, large), (ours, folder), 1)


def more_matches(bench: Bench) -> None:
    folders = []
    for count in (20_000, 2_000):
        folders.append(folder := bench.scratch / str(count))
        folder.mkdir()
        lines = "".join(f"  y[{n}] = expf(x[{n}]);\n" for n in range(count))
        (folder / "one.cu").write_text(f"__global__ void k(float* y, const float* x) {{\n{lines}}}\n")
    ours = bench.rewrite("cuda", "rare")[0]
    bench.row("ten times the matches", 11, (ours, folders[0]), (ours, folders[1]), min(bench.repeats, 3))


def longer_functions(bench: Bench) -> None:
    folders = []
    for count in (400, 40):
        folders.append(folder := bench.scratch / f"length-{count}")
        folder.mkdir()
        device, host = ("".join(it.format(n=n) for n in range(count)) for it in (ON_THE_DEVICE, ON_THE_HOST))
        (folder / "one.cu").write_text(
            "#include <torch/extension.h>\n"
            f"__global__ void rows(float* y, const float* x, int width) {{\n  float total = 0;\n{device}}}\n"
            f"void launch(torch::Tensor y, torch::Tensor x) {{\n{host}}}\n"
        )
    ours = [*catalogue(bench), "--no-validate", "--no-compile"]
    bench.row("functions ten times as long", 12, (ours, folders[0]), (ours, folders[1]), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="its .cu and .cuh files are used, and its .rs files")
    parser.add_argument("--rust", type=Path, help="take the Rust from this folder instead")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    arguments = parser.parse_args()
    print(
        f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}; kernpatch / what it is set against"
    )
    same = True
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch).resolve(), arguments.repeats)
        for language, given in (("cuda", arguments.folder), ("rust", arguments.rust or arguments.folder)):
            if not (folder := bench.copy(given, language)).exists():
                continue
            if "patterns" in arguments.rows:
                same &= patterns(bench, language, folder)
            if "catalogue" in arguments.rows:
                theirs = bench.rewrite(language, "rare")[1]
                bench.row("the whole catalogue", 10, (catalogue(bench), folder), (theirs, folder), 1)
            if language == "cuda" and "again" in arguments.rows:
                again(bench, folder)
            if language == "cuda" and "hook" in arguments.rows:
                hook(bench, folder)
            if language == "cuda" and "files" in arguments.rows:
                more_files(bench, folder, "ten times the files", 11, bench.rewrite("cuda", "common")[0])
            if language == "cuda" and "growth" in arguments.rows:
                more_files(bench, folder, "the catalogue on ten times", 12, catalogue(bench))
        if "matches" in arguments.rows:
            more_matches(bench)
        if "length" in arguments.rows:
            longer_functions(bench)
    if not same:
        sys.exit("ast-grep changed over 1% of sites that kernpatch did not report: the times do not compare")


if __name__ == "__main__":
    main()
