"""Compiling kernels with numba, and caching their machine code."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

from numba import config, njit
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted
from platformdirs import user_cache_path

from manyfit.source_hash import hash_module_source

# Every fastmath flag except "nnan" and "ninf", which would hide divergence.
_FASTMATH_FLAGS = {"reassoc", "contract", "arcp", "nsz", "afn"}
COMPILATION_MESSAGE = "Compiling kernels for this machine. Later runs skip this."
_config_lock = threading.Lock()

type Kernel = Callable[..., Any]


def compile_kernel(function: Kernel) -> Kernel:
    """Compile `function` on first use: cached on disk, without the GIL, with reassociation."""
    return _create_dispatcher(function, forceinline=False)  # the default is the caller's value


def compile_inline(function: Kernel) -> Kernel:
    """Compile `function` into the kernels that call it."""
    return _create_dispatcher(function, forceinline=True)


def inline_source(function: Kernel) -> Kernel:
    """Substitute `function` into its callers before type inference.

    numba optimizes a kernel's callees again with the kernel. So this saves compile time for a
    function that has few call sites and calls large kernels.
    """
    return _create_dispatcher(function, inline="always")


def get_kernel_cache_directory() -> Path:
    """Return the directory of the compiled kernels, which NUMBA_CACHE_DIR overrides."""
    return Path(config.CACHE_DIR or user_cache_path("manyfit")) / "kernels"


@dataclass(frozen=True)
class SourceHashLocator:
    """A numba cache locator keyed by the source of a kernel's module and of all its imports.

    numba's own locators look at the kernel's file alone, so they keep stale machine code when an
    inlined function or a constant changes in another file.
    """

    digest: str
    line_number: int

    @classmethod
    def from_function(cls, function: Kernel, path: str) -> Self:
        return cls(hash_module_source(function.__module__).digest, function.__code__.co_firstlineno)

    def get_cache_path(self) -> str:
        return str(get_kernel_cache_directory() / self.digest[:20])

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return self.digest

    def get_disambiguator(self) -> str:
        return str(self.line_number)


@contextmanager
def announce_compilation(print_message: Callable[[str], None]) -> Iterator[None]:
    """Call `print_message` once if one of our kernels is compiled inside the block."""

    class CompilationListener(event.Listener):
        has_announced = False

        def on_start(self, compilation: Any) -> None:
            module_name = compilation.data["dispatcher"].__module__
            if not self.has_announced and module_name.startswith("manyfit"):
                self.has_announced = True
                print_message(COMPILATION_MESSAGE)

        def on_end(self, compilation: Any) -> None:
            pass

    with event.install_listener("numba:compile", CompilationListener()):
        yield


def _create_dispatcher(function: Kernel, **options: Any) -> Kernel:
    directory = get_kernel_cache_directory()
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    options["no_cfunc_wrapper"] = True  # no kernel is passed as a function pointer
    options |= {"cache": os.access(directory, os.W_OK), "nogil": True, "error_model": "numpy"}
    with _config_lock:  # numba reads the setting when it decorates; other code keeps its locators
        locators = config.CACHE_LOCATOR_CLASSES
        config.CACHE_LOCATOR_CLASSES = f"{__name__}.{SourceHashLocator.__name__}"
        try:
            dispatcher = njit(fastmath=_FASTMATH_FLAGS, **options)(function)
        finally:
            config.CACHE_LOCATOR_CLASSES = locators
    if is_jitted(dispatcher):  # not under NUMBA_DISABLE_JIT
        lock_path = directory / f"{function.__module__}.{function.__name__}.lock"
        dispatcher.compile = _lock_compilation(lock_path)(dispatcher.compile)
    return cast(Kernel, dispatcher)


@contextmanager
def _lock_compilation(lock_path: Path) -> Iterator[None]:
    """Wait while another process compiles the same kernel, whose result is then in the cache.

    numba's lock is taken first, and a caller's before its callees', so waits have no cycle.
    """
    with global_compiler_lock, ExitStack() as exit_stack:
        with suppress(OSError):  # the cache is read-only, or its file system has no locks
            fcntl.lockf(exit_stack.enter_context(lock_path.open("a")), fcntl.LOCK_EX)
        yield
