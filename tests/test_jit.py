"""The kernels' disk cache, as new processes see it."""

import os
import pkgutil
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numba import int64
from numba.core.sigutils import normalize_signature

from pottics_dask import jit

SCRIPT = """
import numpy as np
from pottics_dask.proposals.graph import number_trees
assert number_trees(np.int32([0, 0, 2])).tolist() == [0, 0, 1]
print(sum(number_trees.stats.cache_misses.values()))
"""


def run_together(count, cache, script=SCRIPT):
    """What each of the processes printed, and all that they said on standard error."""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache)}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    started = [
        subprocess.Popen([sys.executable, "-c", script], env=environment, **streams) for _ in range(count)
    ]
    printed, said = zip(*(process.communicate() for process in started), strict=True)
    assert [process.returncode for process in started] == [0] * count, said
    return [text.strip() for text in printed], "".join(said)


def test_of_two_processes_one_says_that_it_compiles_and_later_ones_do_not_compile(tmp_path):
    compiled, said = run_together(2, tmp_path)
    assert ("1" in compiled, said.count("It happens once")) == (True, 1)
    assert run_together(1, tmp_path) == (["0"], "")


def doubled(x):
    return 2 * x


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Runs a kernel as a new process would, and says whether it had to be compiled."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    jit._warn_uncached.cache_clear()

    def run(function=doubled, expected=6):
        compiled = jit.kernel(function)
        assert compiled(3) == expected
        return bool(compiled.stats.cache_misses)

    return run


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-99], lambda data: data[:999] + b"?" * 9 + data[1008:]],
    ids=["empty", "cut", "changed"],
)
def test_a_damaged_file_is_compiled_again_and_mended(compiles, tmp_path, damage):
    assert (compiles(), compiles()) == (True, False)
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert (compiles(), compiles()) == (True, False)


def test_closures_are_cached_apart(compiles):
    def times(factor):
        return lambda x: factor * x

    assert [compiles(times(factor), 3 * factor) for factor in (2, 5, 2)] == [True, True, False]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_kernels_need_no_file_locks_and_run_on_a_full_disk(compiles, tmp_path, monkeypatch, caplog):
    monkeypatch.delattr("fcntl.flock")
    assert (compiles(), compiles()) == (True, False)
    write = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda self, data: write(Path("/dev/full"), data))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "full"))
    assert (compiles(), compiles()) == (True, True)
    assert caplog.text.count("No space left on device") == 1


def test_without_a_cache_folder_kernels_run_and_the_remedy_is_named(compiles, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert compiles()
    assert "NUMBA_CACHE_DIR" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="needs pwd")
def test_without_a_home_folder_kernels_run_and_leave_nothing(compiles, tmp_path, monkeypatch, caplog):
    for name in "NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert compiles()
    assert ("no home folder" in caplog.text, list(tmp_path.iterdir())) == (True, [])


def test_every_listed_kernel_compiles_as_it_is_listed():
    for line in jit.KERNELS.read_text().splitlines():
        name, text = line.split(" ", 1)
        kernel, signature = pkgutil.resolve_name(name), normalize_signature(text)[0]
        kernel.compile(signature)
        assert jit.entry(kernel.py_func, signature) == line


@pytest.mark.parametrize(("age", "expected"), [(None, [0, 0]), (0, [0, 1]), (60, [0, 0])])
def test_a_process_works_ahead_while_another_has_its_kernel(tmp_path, monkeypatch, age, expected):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "KERNELS", tmp_path / "kernels.txt")
    jit.KERNELS.write_text(f"{jit.entry(doubled, [int64])}\ntaken (int64,)\nfree (int64,)\n")
    own, taken = jit.kernel(doubled), jit.kernel(lambda x: x + 1)
    free = jit.kernel(lambda x: x + 2)
    monkeypatch.setattr(pkgutil, "resolve_name", {"taken": taken, "free": free}.get)
    for kernel, seconds in [(taken, 0)] + [(own, age)] * (age is not None):
        claim = kernel._cache._file((int64,), kernel.targetctx.codegen()).with_suffix(".claim")
        claim.parent.mkdir(exist_ok=True)
        claim.touch()
        os.utime(claim, (time.time() - seconds,) * 2)
    assert own(3) == 6
    assert [len(kernel.signatures) for kernel in (taken, free)] == expected
    assert len(list(tmp_path.rglob("*.claim"))) == 1


def test_a_kernel_shares_no_function_with_another(compiles):
    """Neither another kernel nor one of numba's own, whose shared copy might round differently."""
    callee = jit.kernel(lambda values: np.sort(values).sum())
    caller = jit.kernel(lambda values: callee(values) + np.median(values))
    assert caller(np.float32([3, 1, 2])) == 8
    definitions = re.findall(r"^define (\w+) .*@\W?_ZN", caller.inspect_llvm(caller.signatures[0]), re.M)
    assert "internal" in definitions and "linkonce_odr" not in definitions


@pytest.mark.slow
def test_fresh_and_cached_kernels_train_the_same_model(scenes, quick, model_file, tmp_path):
    script = f"""
from pottics_dask import Segmenter
segmenter = Segmenter(store={str(tmp_path / "store")!r}, workers=0, **{quick})
segmenter.fit({str(scenes)!r}).save({str(tmp_path / "model")!r})
"""
    for _ in "fresh", "cached":
        run_together(1, tmp_path / "cache", script)
        assert (tmp_path / "model").read_bytes() == model_file.read_bytes()
        shutil.rmtree(tmp_path / "store")


CHECKED = """
import numpy as np, pytest
from pottics_dask import proposals, regions, simd, unaries
from pottics_dask.features.descriptors import describe
from pottics_dask.features.vectors import encode, image_vector
from pottics_dask.features.vocabulary import fit_vocabulary

rng = np.random.default_rng(0)
for height, width in (1, 1), (1, 70), (70, 1), (3, 2), (67, 91):
    image = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
    superpixels = proposals.propose(image, 2000).superpixels
    descriptors = describe(image, 6, (2, 4, 12))
    vocabularies = [fit_vocabulary(kind[0], 17, 19, 0) for kind in descriptors]
    image_vector(encode(descriptors, vocabularies, "root", 1), 3)
    for classes in 2, 9, 33:
        posteriors = np.ones((1, max(1, round(height / 6)), max(1, round(width / 6)), classes), np.float32)
        unary = unaries.PatchUnary(posteriors, np.ones(classes, bool), (height, width), 6, (9.0,))
        unary.pool(superpixels), unary.labels()
    for shape in (2, 3, 3), (150, 211, 3):
        regions.enlarge(superpixels, image, np.zeros(shape, np.uint8))
with pytest.raises(IndexError):
    simd.sparse_product(np.int64([0, 1]), np.uint32([2]), np.float32([1]), np.ones((2, 8), np.float32))
"""


@pytest.mark.slow
def test_kernels_stay_inside_their_arrays():
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run([sys.executable, "-c", CHECKED], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
