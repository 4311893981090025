"""What is taken from compilation databases and build files."""

import json

import pytest

from kernpatch.model.source import EXTENSIONS
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import BuildError, BuildOptions, KernelRef, flags
from kernpatch.workspace.discover import disk_snapshot
from support.building import build, builder


def completed(root, command, folder="build", **options):
    (root / folder).mkdir(parents=True)
    (root / ".gitignore").write_text("/*/\n")
    entry = {"directory": str(root / folder), "file": str(root / "k.cu"), "command": f"nvcc {command}"}
    (root / folder / "compile_commands.json").write_text(json.dumps([entry]))
    return flags.complete(Project(disk_snapshot(root, EXTENSIONS)), "k.cu", BuildOptions(**options))


@pytest.mark.parametrize("folder", ["release", "out/build/x64", "lib/build", "build/temp.linux"])
def test_a_database_is_found_in_an_ignored_build_folder(tmp_path, folder):
    assert completed(tmp_path, "-DWIDE", folder).defines == ("WIDE",)


@pytest.mark.parametrize(
    ("command", "card", "arch"),
    [
        ("", 86, "86"),
        ("-gencode arch=compute_90a,code=sm_90a", 80, "90a"),
        ("-gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_90,code=sm_90", 86, "75"),
        ("-gencode=arch=compute_75,code=sm_75 --generate-code arch=compute_90,code=sm_90", 90, "90"),
        ("-arch compute_86 -code sm_89", 80, "86"),
        ("-arch=native", 80, "80"),
        ("-arch=sm_35", 80, "80"),
    ],
)
def test_the_architecture_is_that_of_the_build(tmp_path, command, card, arch):
    assert completed(tmp_path, command, arch=card).flags == (f"-arch=sm_{arch}",)


def test_a_given_architecture_wins(tmp_path):
    assert completed(tmp_path, "-arch=sm_90", flags=("-arch=sm_75",)).arch == 75


@pytest.mark.parametrize("option", ["@", "--options-file ", "-optf="])
def test_response_files_may_nest_and_lie_outside(tmp_path, option):
    (tmp_path / "a.rsp").write_text(f"-DA @{tmp_path}/b.rsp @{tmp_path}/gone.rsp")
    (tmp_path / "b.rsp").write_text(f"-DB=2 @{tmp_path}/a.rsp")
    assert {*completed(tmp_path / "root", f"{option}{tmp_path}/a.rsp").defines} == {"A", "B=2"}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("CMakeLists.txt", "target_include_directories(k PRIVATE ${PROJECT_SOURCE_DIR}/lib/gpu)"),
        ("setup.py", "Extension(include_dirs=[os.path.join(here, 'lib', 'gpu')])"),
        ("setup.py", "include_dirs = [ROOT / 'lib' / 'gpu']"),
        ("Makefile", "FLAGS = -O2 -I$(TOP)/lib/gpu"),
    ],
)
def test_a_folder_that_the_build_names_wins_over_the_nearest(path, text):
    files = {"k.cu": '#include "tile.h"', "cpu/tile.h": "", "lib/gpu/tile.h": "", path: text}
    (unit,) = builder(files).units("k.cu", BuildOptions())
    assert "lib/gpu/tile.h" in unit.preprocessed.files


def test_the_switch_for_cuda_is_on_and_others_are_not():
    files = {"k.cu": "", "setup.py": "macros = [('WITH_CUDA', None), ('VERBOSE', None)]"}
    assert flags.complete(builder(files).project, "k.cu", BuildOptions()).defines == ("WITH_CUDA",)


def test_code_can_tell_which_of_cudas_headers_it_has():
    code = """
        #include <cuda_fp16.h>
        #include <cub/cub.cuh>
        #if defined(__CUDA_FP16_H__) && !defined(__CUDA_BF16_H__) && CUB_VERSION >= 200000
        using __nv_bfloat162 = __half2;
        #endif
        __global__ void k(__nv_bfloat162* x) {}
        """
    assert build(code).parameters[0].type.element.spelling == "__half2"


def test_a_template_argument_may_name_a_namespace_as_its_launch_sees_it():
    code = """
        namespace lib::cuda { using index_t = unsigned; }
        template <class I> __global__ void k(I* x) {}
        """
    assert build(code, "k<cuda::index_t>").parameters[0].type.element.dtype == "uint32"


def test_a_submodule_that_is_not_checked_out_is_named():
    code = '#include "vendor/algebra/vec.h"\n__global__ void k(algebra::vec* x) {}'
    with pytest.raises(BuildError, match="git submodule update --init src/vendor/algebra"):
        build({"k.cu": code, ".gitmodules": '[submodule "a"]\n\tpath = src/vendor/algebra\n'})


@pytest.mark.parametrize(
    "folders",
    ["def include_paths(self):\n  return ['inc']", "includes = ['inc']", "include_dirs += ['-Iinc']"],
)
def test_a_script_that_lists_the_file_gives_its_folders(folders):
    files = {"src/k.cu": '#include "tile.h"', "src/other/tile.h": "", "inc/tile.h": ""}
    files["builders/a.py"] = "sources = ['src/other/j.cu']\nincludes = ['src/other']"
    files["builders/b.py"] = f"sources = ['src/k.cu']\n{folders}"
    (unit,) = builder(files).units("src/k.cu", BuildOptions())
    assert "inc/tile.h" in unit.preprocessed.files


@pytest.mark.parametrize(
    ("path", "text"),
    [("setup.py", "nvcc = ['-std=c++20']"), ("CMakeLists.txt", "set(CMAKE_CUDA_STANDARD 20)")],
)
def test_the_build_files_can_ask_for_cxx20(path, text):
    code = "template <class T> struct A { using B = T::type; }; struct C { using type = int; };"
    code += "__global__ void k(A<C>::B* x) { *x = 1; }"
    assert builder({"k.cu": code, path: text}).build(KernelRef("k.cu", "k"), BuildOptions()).ptx
