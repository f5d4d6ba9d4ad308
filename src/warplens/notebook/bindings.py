"""What the notebook's cells have bound, and the course's original of each edited kernel.

Sliders follow a kernel through these as it is edited.
"""

import contextlib
import difflib
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType
from typing import Any, Protocol

from IPython.core.getipython import get_ipython

from warplens.compiler import Compiled, KernelName, includes
from warplens.errors import CompileError, WarplensError
from warplens.problems import worked
from warplens.runtime.kernel import Kernel, compiled
from warplens.source import Source, fingerprint

_ALIKE = 0.3
_MOST_TRIES = 4


@functools.lru_cache(maxsize=16)
def shipped(kernel: Kernel) -> Kernel | None:
    """The course's kernel with this one's name and parameters; of several, the most alike."""
    tokens = fingerprint.tokens(kernel.source)

    def likeness(source: str) -> float:
        return difflib.SequenceMatcher(
            None, tokens, fingerprint.tokens(source), autojunk=False
        ).ratio()

    sources = _sources().get(KernelName.parse(kernel.name).bare, [])
    # A worked kernel has no launch function, nor has the cell of an older notebook.
    forms = [form for source in sources for form in (source, Source.of(source).keyed_text)]
    if any(fingerprint.tokens(form) == tokens for form in forms):
        return kernel
    if not kernel.has_launch:  # then both take the problem's launch
        sources = [Source.of(source).keyed_text.rstrip() + "\n" for source in sources]
    for alike, source in sorted(((likeness(source), source) for source in sources), reverse=True):
        if alike < _ALIKE:  # the student's own, under a name that the course also has
            break
        with contextlib.suppress(WarplensError):
            found = Kernel(source, kernel.name)
            if _signature(found) == _signature(kernel):
                return found
    return None


def _signature(kernel: Kernel) -> list[object]:
    return [(each.is_pointer, each.type.dtype) for each in compiled(kernel).parameters]


@functools.cache
def _sources() -> dict[str, list[str]]:
    """By their kernels' names. Not from chapters/, which in a clone are the student's copies."""
    found: dict[str, list[str]] = {}
    for path in worked.kernel_files().values():
        source = includes.read_with_headers(path)
        for head in Source.of(source).kernels:
            found.setdefault(KernelName.parse(head.name).bare, []).append(source)
    return found


# JupyterLab delivers a slider's moves on a thread of their own, even while a cell runs.
BUSY = threading.RLock()


class Uncompiled(Kernel):
    """Holds the name of a kernel whose cell failed, so that the old kernel cannot pass for it."""

    def __init__(self, variable: str, reason: str) -> None:
        self._variable, self._reason = variable, reason
        self._defines = {}

    @property
    def _compiled(self) -> Compiled:  # type: ignore[override]
        raise CompileError(
            f"`{self._variable}` did not compile. Fix its %%cuda cell and run it again.\n"
            f"{self._reason}"
        )

    def __repr__(self) -> str:
        return f"<Kernel {self._variable}: did not compile>"


class Watcher(Protocol):
    is_current: bool

    @property
    def authority(self) -> tuple[int, float]:
        """Of those that follow a kernel, the greatest answers below its cell."""

    def answer_here(self, binding: "Binding") -> contextlib.AbstractContextManager[None]:
        """Meanwhile, repeat each answer in the cell that is running."""

    def forget(self) -> None:
        """Drop what was worked out from things that a cell may change."""

    def restate(self) -> None:
        """Show the same again, as a binding has gone or come back."""

    def expire(self) -> None:
        """What it shows is out of date from now on."""

    def refresh(self) -> None: ...

    def give_up(self) -> None:
        """No refresh is coming, as the cell was interrupted."""


@dataclass(eq=False)
class Binding:
    """A Python name that `%%cuda` binds, and who wants to hear when it changes."""

    kernel: Kernel
    cell_id: str | None = None
    watchers: list[Watcher] = field(default_factory=list)
    first: Kernel | None = None  # that compiled
    tries: list[Kernel] = field(default_factory=list)  # the last few that compiled, newest first
    is_gone: bool = False  # its cell was deleted, or now holds something else

    def take(self, kernel: Kernel) -> None:
        self.kernel, self.cell_id = kernel, running.id
        if not isinstance(kernel, Uncompiled):
            self.first = self.first or kernel
            others = [one for one in self.tries if not is_same_code(one, kernel)]
            self.tries = [kernel, *others][:_MOST_TRIES]

    @property
    def original(self) -> Kernel | None:
        """What the kernel is an edit of: the course's own, or else the first under this name.

        None while the code is the original's, comments and spacing aside, or does not compile.
        """
        kernel = self.kernel
        if isinstance(kernel, Uncompiled):
            return None
        first = self.first or kernel
        found = shipped(kernel if kernel.name == first.name else first) or first
        return None if is_same_code(found, kernel) else found


def is_same_code(one: Kernel, other: Kernel) -> bool:
    return fingerprint.tokens(one.source) == fingerprint.tokens(other.source)


@dataclass
class RunningCell:
    id: str | None = None  # None where the front end sends none
    text: str = ""
    is_running: bool = False
    unbound: set[Binding] = field(default_factory=set)  # gone, unless this cell binds them again

    @property
    def key(self) -> str:
        """How the cell is known again when it is rerun."""
        return self.id or self.text

    @property
    def is_in_jupyterlab(self) -> bool:
        """Colab and the classic notebook send no id, and VS Code sends a URI."""
        return bool(self.id and ":" not in self.id)


bindings: dict[str, Binding] = {}
watchers: list[Watcher] = []  # all, whether they follow a binding or not
running = RunningCell()
_clean_ups: dict[str, list[Callable[[], None]]] = {}


def before_cell(info: Any) -> None:
    running.id, running.text, running.is_running = info.cell_id, info.raw_cell or "", True
    # With each request, JupyterLab names the cells that were deleted since the last.
    request = getattr(get_ipython(), "parent_header", None) or {}
    emptied = {running.id, *request.get("metadata", {}).get("deletedCells", ())} - {None}
    running.unbound = {binding for binding in bindings.values() if binding.cell_id in emptied}
    for clean_up in _clean_ups.pop(running.key, []):
        clean_up()
    for watcher in list(watchers):
        watcher.forget()


def after_cell(_result: object) -> None:
    running.is_running = False
    for watcher in list(watchers):
        watcher.forget()
    while running.unbound:
        _set_gone(running.unbound.pop(), True)


def _set_gone(binding: Binding, is_gone: bool) -> None:
    if binding.is_gone != is_gone:
        binding.is_gone = is_gone
        for watcher in binding.watchers:
            watcher.restate()


def when_run_again(clean_up: Callable[[], None]) -> None:
    """Call `clean_up` when the cell that is running now runs again."""
    _clean_ups.setdefault(running.key, []).append(clean_up)


def bind(kernels: dict[str, Kernel]) -> None:
    """Give these names their new kernels, and bring all that watches them up to date."""
    following: list[Watcher] = []
    answering: dict[Watcher, Binding] = {}
    try:
        for name, kernel in kernels.items():
            binding = bindings.setdefault(name, Binding(kernel))
            following += binding.watchers
            changed = identity(kernel) != identity(binding.kernel)
            binding.take(kernel)
            running.unbound.discard(binding)
            if changed:
                for watcher in binding.watchers:
                    watcher.expire()
            _set_gone(binding, False)
            if binding.watchers and binding.original:
                answering[max(binding.watchers, key=lambda watcher: watcher.authority)] = binding
        for watcher, binding in answering.items():
            with watcher.answer_here(binding):
                watcher.refresh()
        for watcher in following:
            if not watcher.is_current:
                watcher.refresh()
    except KeyboardInterrupt:
        for watcher in following:
            if not watcher.is_current:
                watcher.give_up()
        raise


def binding_of(kernel: Kernel) -> Binding | None:
    """The binding that a kernel came from, directly or through `with_defines`."""
    same = [binding for binding in bindings.values() if binding.kernel is kernel]
    if not same:
        same = [b for b in bindings.values() if identity(b.kernel) == identity(kernel)]
    return same[-1] if same else None


def named_by(function: Callable[..., object]) -> list[Binding]:
    """The bindings that a function names, itself or through others of the same notebook."""
    names: set[str] = set()

    def search(code: CodeType, scope: dict[str, Any]) -> None:
        for inner in code.co_consts:
            if isinstance(inner, CodeType):  # a comprehension or a lambda
                search(inner, scope)
        for name in set(code.co_names) - names:
            names.add(name)
            if getattr(called := _bare(scope.get(name)), "__globals__", None) is scope:
                search(called.__code__, scope)

    if isinstance(bare := _bare(function), FunctionType):
        search(bare.__code__, bare.__globals__)
    return [binding for name, binding in bindings.items() if name in names]


def _bare(value: object) -> Any:
    value = value.func if isinstance(value, functools.partial) else value
    value = value.__func__ if isinstance(value, MethodType) else value
    return value if isinstance(value, FunctionType) else None


def identity(kernel: Kernel) -> object:
    """Equal for two kernels that differ at most in their defines."""
    return kernel if isinstance(kernel, Uncompiled) else (kernel.source, kernel.name)
