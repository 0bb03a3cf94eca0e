"""Turns a missing framework into an error that says how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str, *packages: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing not in packages:
            raise
        raise ModuleNotFoundError(
            f'this part of dualloss needs {missing}. Run `pip install "dualloss[{extra}]"`',
            name=missing,
        ) from None
