"""The decorators that compile kernels, and the kernels' disk cache.

numba's own cache misses edits to a callee in another file, lets two processes corrupt it, and fails on a
damaged file or a full disk. Ours lives in the user's cache folder, and is keyed by the CPU and by the source
of the kernel's folder and of `simd`. A kernel may therefore call only kernels of those two.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import os
import pickle
import pkgutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite.binding import Linkage
from numba.core import caching, codegen, compiler, serialize
from numba.core.sigutils import normalize_signature
from numba.core.targetconfig import ConfigStack
from platformdirs import user_cache_path

from pottics_dask import __version__

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise; infinities and NaNs keep their meaning.
FASTMATH = {"reassoc", "contract", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {"fastmath": FASTMATH, "error_model": "numpy", "no_cfunc_wrapper": True}

KERNELS = Path(__file__).with_name("kernels.txt")  # as a first run needs them; jobs/list_kernels.py writes it
_CLAIM_LASTS = 20  # seconds, after which its process is taken for dead
_claimed: set[Path] = set()

logger = logging.getLogger(__name__)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A piece of other kernels, compiled into each. Python cannot call it, and it cannot allocate.

    It counts no references to its arrays, which would cost more than a short row's arithmetic.
    """
    options = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return numba.njit(**options)(function)


def kernel(function: Function) -> Function:
    """Compile `function` on its first call: no GIL, no bounds checks, NumPy's rules for division by zero."""
    dispatcher: Any = numba.njit(nogil=True, pipeline_class=_Compiler, **_OPTIONS)(function)
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


class _Library(codegen.JITCodeLibrary):
    """A kernel's machine code, which calls only its own copies of other functions.

    numba gives each caller a copy of its callees and optimises them again, which may reorder their sums. It
    then runs whichever copy the process loaded first, so a fresh kernel would round unlike a cached one.
    """

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            # Compiled Python functions have mangled names. The rest is numba's reference counting.
            if function.linkage == Linkage.linkonce_odr and function.name.startswith("_ZN"):
                function.linkage = Linkage.internal


class _Compiler(compiler.Compiler):
    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class _Cache(caching.NullCache):
    """One file for each signature of a kernel. It starts with its checksum, so writers need no lock."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.folder = function, _folder_name(Path(inspect.getfile(function)).parent)

    def _file(self, signature: Any, target: Any) -> Path:
        function = self.function
        closure = serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()])
        identity = function.__module__, function.__code__.co_firstlineno, signature, target.magic_tuple()
        key = _digest(repr(identity).encode(), closure)
        return _root() / self.folder / f"{function.__name__}-{key}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        if found := self._load(sig, target_context):
            return found
        _announce()
        # Not while a caller is being compiled, as other kernels would take its flags.
        if ConfigStack.top_or_none() is None:
            self._work_ahead(sig, target_context.codegen())
        return self._load(sig, target_context)

    def _load(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(OSError):
            checksum, _, code = self._file(signature, context.codegen()).read_bytes().partition(b"\n")
            if checksum == _digest(code).encode():
                return compiler.CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def _work_ahead(self, signature: Any, target: Any) -> None:
        """While another process compiles this kernel, compile those that usually come after it.

        Nobody ever waits, so a claim that is lost or ignored costs only the same work done twice.
        """
        listed, own = KERNELS.read_text().splitlines(), entry(self.function, signature)
        with contextlib.suppress(OSError):
            file = self._file(signature, target)
            for line in listed[listed.index(own) + 1 :] if own in listed else ():
                if file.exists() or _claim(file):
                    return
                name, text = line.split(" ", 1)
                other, types = pkgutil.resolve_name(name), normalize_signature(text)[0]
                if not (ahead := other._cache._file(types, target)).exists() and _claim(ahead):
                    other.compile(types)

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # addresses that hold only in this process
            return
        code = serialize.dumps(cres._reduce())
        try:
            file = self._file(sig, cres.codegen)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(_digest(code).encode() + b"\n" + code)
            file.with_suffix(".claim").unlink(missing_ok=True)
        except OSError as error:
            _warn_uncached(error.strerror or str(error))


def entry(function: Callable[..., Any], signature: Any) -> str:
    """A kernel's line in `KERNELS`."""
    return f"{function.__module__}:{function.__name__} {tuple(signature)!r}"


def _claim(file: Path) -> bool:
    """Whether this process is the one to compile a file."""
    claim = file.with_suffix(".claim")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        claim.touch(exist_ok=False)
    except FileExistsError:
        return file in _claimed or time.time() - claim.stat().st_mtime > _CLAIM_LASTS
    _claimed.add(file)
    return True


def _root() -> Path:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen)
    try:
        return user_cache_path("pottics").expanduser()
    except RuntimeError:
        raise FileNotFoundError("there is no home folder") from None


@functools.cache
def _folder_name(package: Path) -> str:
    """Changes with anything that would change the machine code of the package's kernels."""
    here = Path(__file__)
    sources = [here, *sorted(here.with_name("simd").glob("*.py")), *sorted(package.glob("*.py"))]
    tools = f"{sys.version} {numba.__version__} {np.__version__} {os.environ.get('NUMBA_BOUNDSCHECK')}"
    return f"{package.name}-{_digest(tools.encode(), *(source.read_bytes() for source in sources))}"


def _digest(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


@functools.cache
def _announce() -> None:
    """Explain the wait. Of all the processes that share a cache, only the first does."""
    try:
        marker = _root() / f"announced-{__version__}-{_folder_name(Path(__file__).with_name('simd'))}"
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch(exist_ok=False)
    except OSError:
        return
    logger.warning(
        "pottics: compiling its kernels for this machine. It happens once, and takes under a minute."
    )


@functools.cache
def _warn_uncached(cause: str) -> None:
    logger.warning(
        "pottics: compiling its kernels, as in every run, because its cache cannot be written (%s). "
        "Set NUMBA_CACHE_DIR to a folder that can.",
        cause,
    )
