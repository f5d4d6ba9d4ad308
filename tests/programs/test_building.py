"""Building for `warplens run`: options, warnings, device code across files, and the cache."""

import argparse
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from program_tools import can_compile_programs

from warplens.compiler import compiler_choice
from warplens.errors import CompileError, WarplensError
from warplens.isa import linking
from warplens.programs import cache, command_line, executable, units
from warplens.programs.host_process import HostLines
from warplens.programs.kernels import DeviceCode
from warplens.programs.runner import run_program

pytestmark = pytest.mark.skipif(not can_compile_programs(), reason="needs a compiler for programs")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_BACKEND", "cpu")
    monkeypatch.chdir(tmp_path)


def command(line):
    parser = argparse.ArgumentParser()
    command_line.add_options(parser)
    return command_line.parse(parser, line.split(), argparse.Namespace())


def write(**files):
    for name, text in files.items():
        Path(name.replace("_", ".")).write_text(text)


def test_options_warnings_and_device_code_across_files():
    write(
        main_cu="""#include <cstdio>
        extern __constant__ int offset; extern __device__ int table[2];
        __device__ int shifted(int); extern "C" int seven();
        static __device__ __noinline__ int own(int x) { return x + 100; }
        __global__ void apply() { printf("%d %d ", shifted(table[1]), own(offset)); }
        int main() {
            int forty = 40;
            cudaMemcpyToSymbol(offset, &forty, 4); apply<<<1, 1>>>(); cudaDeviceSynchronize();
            printf("%ld %d %d", __cplusplus / 100, __OPTIMIZE__, seven());
            cudaMalloc((int**)nullptr, 4);
        }
        void say() { printf("%d"); }""",
        part_cu="""#include <cstdio>
        __constant__ int offset; __device__ int table[2] = {1, 2};
        static __device__ __noinline__ int own(int x) { return x + offset; }
        __device__ int shifted(int x) { printf("part "); return own(x); }""",
        seven_c="int seven(void) { return 7; }",
    )
    subprocess.run(["cc", "-shared", "-fPIC", "seven.c", "-o", "libseven.so"], check=True)
    report = run_program(command("main.cu part.cu -O2 -std=c++20 -arch=sm_86 -L. -lseven -lcudart"))
    assert report.stdout == "part 42 140 2020 1 7"
    assert [(one.kind, one.lines) for one in report.findings] == [("failed_call", (10,))]
    assert [(one.kind, one.lines) for one in report.advice] == [("compiler_warning", (12,))]


def test_the_first_function_of_a_host_file_has_its_lines():
    write(main_cpp="#include <cuda_runtime.h>\nint main(int, char** argv) {\ncudaFree(argv);\n}")
    assert [one.lines for one in run_program(command("main.cpp")).findings] == [(3,)]


def test_a_host_file_converts_halves():
    write(
        main_cpp="""#include <cuda_fp16.h>
        #include <cublas_v2.h>
        int main() { return 2 * __half2float(__float2half(1.5f)); }"""
    )
    assert run_program(command("main.cpp")).exit_status == 3


def test_an_argument_is_read_on_the_line_of_an_inlined_launch():
    write(
        main_cu="""__global__ void fill(float* x, float value) { x[threadIdx.x] = value; }
        int main() {
            float *x, *y; cudaMallocManaged(&x, 128), cudaMalloc(&y, 128);
            fill<<<1, 32>>>(x, 1);
            fill<<<1, 32>>>(y, x[0]);
        }"""
    )
    assert [one.lines for one in run_program(command("main.cu -O2")).findings] == [(4, 5)]


@pytest.mark.parametrize(
    "damage",
    [lambda file: file.write_text("half"), Path.unlink, lambda file: file.chmod(0o644)],
)
def test_a_damaged_folder_of_the_cache_is_replaced(damage):
    made, home = Path("made"), Path("cache/home")
    (made / "bin").mkdir(parents=True)
    (made / "bin/tool").write_text("whole")
    (made / "bin/tool").chmod(0o755)
    cache.keep_folder(made, home)
    assert cache.is_intact(home) and not cache.is_intact(home, "another fact")
    damage(home / "bin/tool")
    assert not cache.is_intact(home)
    cache.keep_folder(made, home)
    assert cache.is_intact(home) and (home / "bin/tool").read_text() == "whole"


@pytest.mark.skipif(compiler_choice.is_clang(), reason="clang has no assembler")
def test_linked_device_code_keeps_its_limit_on_registers():
    write(
        sums_cu="""extern __device__ float scale;
        extern "C" __global__ void sums(float* x, int n) {
            float sum[60] = {};
            for (int i = 0; i < n; i++)
                for (int j = 0; j < 60; j++) sum[j] += scale * x[60 * i + j];
            for (int j = 0; j < 60; j++) x[j] = sum[j];
        }""",
        scale_cu="__device__ float scale;",
    )

    def compiled(name, *others):
        flags = command_line.Flags(is_relocatable=True, others=list(others))
        compiler, source = compiler_choice.for_programs(), Path(name).resolve()
        return units.compile_unit(compiler, source, flags, Path.cwd())[0]

    def registers(*parts):
        linked = executable.Executable.of(Path(), "sums.cu", parts, lambda file: file.name)
        return DeviceCode(linked.units[0], HostLines(linked)).kernel("sums").resources.registers

    sums, scale = compiled("sums.cu", "-maxrregcount=32"), compiled("scale.cu")
    assert registers(sums, scale) <= 32 < registers(replace(sums, assembler_options=()), scale)
    unlimited = replace(sums, assembler_options=["-fmad=false"])
    options, (notice,) = executable._assembler_options([sums, unlimited])
    assert not options and notice.endswith(": -maxrregcount=32 -fmad=false.")


def test_a_define_may_hold_an_equals_sign():
    write(
        a_cu="""__global__ void fill() { __shared__ volatile int tile[2][SIDE]; tile[0][0] = 1; }
        int main() {}"""
    )
    source, flags = Path("a.cu").resolve(), command("-DWIDE -DSIDE=(WIDE==1?8:4)").flags()
    unit, path = units.compile_unit(compiler_choice.for_programs(), source, flags, Path.cwd())
    lines = HostLines(executable.Executable.of(path, "a.cu", [unit], lambda file: file.name))
    (tile,) = DeviceCode(unit, lines).kernel("_Z4fillv").variables
    assert tile.type.extents == (2, 8)


@pytest.mark.skipif(compiler_choice.is_clang(), reason="libcu++ needs nvcc")
def test_a_standard_too_old_for_cudas_libraries_is_raised(tmp_path):
    write(old_cu="#include <thrust/version.h>\n#include <cuda/std/cstddef>\nint main() {}")
    flags = command("-std=c++11").flags()
    unit, _ = units.compile_unit(
        compiler_choice.for_programs(), tmp_path / "old.cu", flags, tmp_path
    )
    assert unit.output.succeeded, unit.output.log
    assert "in place of -std=c++11" in unit.notices[0]


def test_only_what_changed_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_CACHE_DIR", str(tmp_path / "cache"))
    compiled, compile_unit = [], units.compile_unit
    monkeypatch.setattr(units, "compile_unit", lambda *a: compiled.append(a) or compile_unit(*a))

    def is_compiled(line="-I far"):
        before, flags = len(compiled), command(line).flags()
        source, compiler = tmp_path / "a.c", compiler_choice.for_programs()
        unit, object_file = units.compile_if_changed(compiler, source, flags, tmp_path, None)
        assert unit.output.succeeded and object_file.stat().st_size
        return len(compiled) > before

    Path("far").mkdir()
    write(a_c='#include "n.h"\n#define OTHER "m.h"\n#include OTHER\nint n = N + M;')
    write(**{"far/n_h": "#define N 1", "m_h": "#define M 1"})
    assert [is_compiled(), is_compiled(), is_compiled("-I far -O2")] == [True, False, True]
    for change in ({"far/n_h": "#define N 2"}, {"m_h": "#define M 2"}, {"n_h": "#define N 3"}):
        write(**change)
        assert [is_compiled(), is_compiled()] == [True, False]
    for stored in (tmp_path / "cache/units").iterdir():
        stored.write_bytes(stored.read_bytes()[:-9])
    assert is_compiled()
    monkeypatch.setenv("WARPLENS_CACHE_DIR", str(tmp_path / "a.c" / "no folder"))
    assert is_compiled()


@pytest.mark.parametrize(
    ("text", "options", "saying"),
    [("", "", r"has no main\(\)"), ("int main() {}", "-lnone", "-lnone was not found")],
)
def test_a_failure_to_link_is_named(text, options, saying, monkeypatch):
    monkeypatch.setattr(executable, "_prove_tools", lambda *_: None)
    write(a_cpp=text)
    with pytest.raises(CompileError, match=saying):
        run_program(command(f"a.cpp {options}"))


@pytest.mark.parametrize("option", ["-O9", "-std=17", "-arch=86", "-l$HOME"])
def test_a_bad_value_is_named(option):
    with pytest.raises(WarplensError, match="takes a value such as"):
        command(f"a.cu {option}").flags()


def test_linking_keeps_one_copy_of_a_template_and_each_modules_own_names():
    def module(kernel):
        return f""".version 8.0\n.target sm_90\n.address_size 64
            .extern .shared .align 4 .b8 tile[];
            .global .align 1 .b8 $str[2] = {{97}};
            .weak .func twice()\n{{ ret; }}
            .visible .entry {kernel}()\n{{ .loc 1 3 0\n mov.u64 %rd1, $str; call twice; }}
            .file 1 "{kernel}.cu"
        """

    linked = linking.link([module("first"), module("second")])
    assert (linked.count("twice()\n{"), linked.count("tile[]")) == (1, 1)
    assert linking.exports(linked) == {"first", "second", "twice"}
    second = linked.partition(".entry second")[2]
    assert "$str$m1;" in second and ".loc 1001 3" in second and '.file 1001 "second.cu"' in second
