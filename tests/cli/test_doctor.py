import errno
import json
import subprocess
import sys

import pytest

from warplens import cli, gpu, packages
from warplens.cli import doctor as examiner
from warplens.compiler import nvrtc
from warplens.gpu import driver, peers
from warplens.runtime import backend

# What macOS installs: no CuPy and no NVRTC. This one has no clang either.
AS_MACOS = """
import sys, numpy, nbformat, jupyter_core.paths
from warplens import cli
from warplens.compiler import compiler_choice
compiler_choice._clangs = tuple
sys.modules.update(cupy=None, cuda=None)
sys.platform = "darwin"
sys.exit(cli.main(sys.argv[1:]))
"""


@pytest.fixture
def doctor(capsys):
    def run(status=0):
        assert cli.main(["doctor", "--json"]) == status
        result = json.loads(capsys.readouterr().out)
        assert result["version"] == 1 and result["usable"] == (status == 0)
        return result["checks"]

    return run


def test_this_installation(doctor, capsys):
    checks = doctor()
    assert {checks[name]["status"] for name in ("compiler", "headers", "executor")} == {"ok"}
    assert {"backend", "driver", "ncu", "compute-sanitizer", "cublas", "cache"} < set(checks)
    assert cli.main(["doctor"]) == 0
    text = capsys.readouterr().out
    assert all(check["detail"] in text for check in checks.values())


def test_a_bad_choice_of_back_end(doctor, monkeypatch):
    monkeypatch.setenv("WARPLENS_BACKEND", "fast")
    assert "auto, gpu or cpu" in doctor(status=1)["backend"]["detail"]


def test_a_card_that_cannot_be_chosen(doctor, monkeypatch):
    monkeypatch.setenv("WARPLENS_CARD", "Voodoo")
    assert "WARPLENS_CARD is 'Voodoo'" in doctor(status=1)["card"]["detail"]


def test_an_unusable_gpu_is_a_warning(doctor, monkeypatch):
    found = backend.Choice("On the CPU. Update the driver.", None, "Update the driver.")
    monkeypatch.setattr(backend, "current", lambda: found)
    monkeypatch.setattr(driver, "driver_version", lambda: (12, 4))
    checks = doctor()
    assert checks["backend"] == {
        "status": "warning",
        "detail": "cpu: On the CPU.",
        "cure": "Update the driver.",
    }
    assert "12.4" in checks["driver"]["detail"]


def test_a_gpu_without_tools_or_cublas(doctor, monkeypatch):
    monkeypatch.setattr(examiner, "_on_gpu", lambda: True)
    monkeypatch.setattr(peers, "cublas_version", lambda: None)
    monkeypatch.setattr(gpu.tools.shutil, "which", lambda *args, **options: None)
    checks = doctor()
    assert "nsight-compute" in checks["ncu"]["cure"] and "cublas" in checks["cublas"]["cure"]


def test_a_broken_package_does_not_stop_the_rest(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    checks = doctor(status=1)
    assert "numba" in checks["executor"]["detail"] and checks["notebook"]["status"] == "ok"


def test_missing_headers(monkeypatch, tmp_path):
    (tmp_path / "cuda_fp16.h").touch()
    monkeypatch.setattr(nvrtc, "toolchain", lambda: nvrtc.Toolchain((13, 0), (90,), (tmp_path,)))
    check = examiner._headers()
    assert check.status == "warning" and check.detail.startswith("crt/mma.h, cuda/std/limits not")


def test_a_cache_that_cannot_be_written(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WARPLENS_CACHE_DIR", str(tmp_path / "file"))
    assert "WARPLENS_CACHE_DIR" in examiner._cache().cure


@pytest.mark.parametrize(
    ("cupy", "conda", "command"),
    [
        ("cupy_cuda13x", False, 'pip install "nvidia-cublas>=13.0,<13.2"'),
        ("cupy_cuda12x", False, 'pip install "nvidia-cublas-cu12"'),
        ("cupy", True, "conda install -c conda-forge libcublas"),
    ],
)
def test_a_cure_suits_the_installation(monkeypatch, tmp_path, cupy, conda, command):
    folder = tmp_path / "lib/python3.12/site-packages"
    (folder / f"{cupy}-14.0.0.dist-info").mkdir(parents=True)
    if conda:
        (tmp_path / "conda-meta").mkdir()
        (tmp_path / "conda-meta/cupy-core-14.0.0.json").touch()
    monkeypatch.syspath_prepend(folder)
    assert packages.install_command("cublas").removeprefix("uv ") == command


@pytest.mark.parametrize(("words", "status"), [(["doctor"], 1), (["init", "course"], 0)])
def test_macos_is_told_its_options(tmp_path, words, status):
    command = [sys.executable, "-c", AS_MACOS, *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, "")
    assert "brew install llvm" in done.stdout and "damaged" not in done.stdout


def test_whole_programs_without_a_cpp_compiler(doctor, monkeypatch):
    monkeypatch.setenv("PATH", "")
    check = doctor()["programs"]
    assert check["status"] == "absent" and "install g++" in check["cure"]


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (ModuleNotFoundError("No module named 'llvmlite'"), "Install Warplens again"),
        (OSError("libllvmlite.so: file too short"), "Install Warplens again"),
        (OSError(errno.ENOSPC, "No space left on device"), "no package is at fault"),
        (OSError(errno.EROFS, "Read-only file system", "/home/ana"), "Get permission"),
        (ImportError("libblas.so: failed to map segment from shared object"), "ulimit -v"),
        (MemoryError(), "Free some memory"),
        (KeyError("lost"), "report"),
    ],
)
def test_only_a_missing_or_damaged_package_calls_for_reinstalling(error, fix):
    def fail():
        raise error

    check = examiner._guarded(fail)
    assert check.status == "error" and type(error).__name__ in check.detail and fix in check.cure
