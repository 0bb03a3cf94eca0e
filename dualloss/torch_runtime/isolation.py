"""Runs torch's compiler so that the rest of the process does not notice."""

import contextlib
import contextvars
import functools
import importlib
import inspect
import os
import threading
import types
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


@functools.cache
def _compiler_thread(process: int) -> ThreadPoolExecutor:
    """It lives on: with no GPU, torch 2.11 keeps a pointer into the first thread that traces."""
    return ThreadPoolExecutor(1, "dualloss compiler")


def start_apart(work: Callable[[], Result]) -> Future[Result]:
    """Starts `work()` in a thread of its own.

    That thread has none of the caller's modes, such as autocast. Ctrl-C stops only the waiting, so
    it cannot leave torch half imported or half patched.
    """

    def isolated() -> Result:
        with contextlib.ExitStack() as stack:
            for measure in (_wait_for_dynamo, _keep_generators, _hide_tracing):
                with contextlib.suppress(ImportError, AttributeError):
                    measure(stack)
            return work()

    try:
        return _compiler_thread(os.getpid()).submit(contextvars.copy_context().run, isolated)
    except RuntimeError as error:  # the main thread has ended
        failed: Future[Result] = Future()
        failed.set_exception(error)
        return failed


def _wait_for_dynamo(stack: contextlib.ExitStack) -> None:
    """Both compilers patch the same globals."""
    stack.enter_context(importlib.import_module("torch._dynamo.convert_frame").compile_lock)


def _replace_here(stack: contextlib.ExitStack, owner: Any, name: str, ours: Any) -> None:
    """Replace a function for this thread alone."""
    compiler, theirs = threading.get_ident(), getattr(owner, name)

    def either(*arguments: Any, **options: Any) -> Any:
        return (ours if threading.get_ident() == compiler else theirs)(*arguments, **options)

    setattr(owner, name, either)
    stack.callback(setattr, owner, name, theirs)


def _keep_generators(stack: contextlib.ExitStack) -> None:
    """The compiler rewinds the global generators, from which other threads have drawn meanwhile."""
    for module in (torch.random, torch.cuda):
        _replace_here(stack, module, "set_rng_state", lambda *_, **__: None)


def _hide_tracing(stack: contextlib.ExitStack) -> None:
    """Older tracers raise a global flag, under which every thread's compiled functions fail."""
    trace = inspect.unwrap(torch.fx.Tracer.trace)
    if "_is_fx_tracing_flag" in trace.__code__.co_names:
        own_globals = dict(trace.__globals__)
        apart = types.FunctionType(trace.__code__, own_globals, None, trace.__defaults__)
        _replace_here(stack, torch.fx.Tracer, "trace", apart)
