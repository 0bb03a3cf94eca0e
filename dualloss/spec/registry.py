"""The names by which configs refer to losses."""

import difflib
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from dualloss.spec.record import Record

Base = TypeVar("Base", bound=Record)
TERM_KEYS = ("type", "weight", "name", "input")


class Registry(Generic[Base]):
    """Spec classes by name. Names match in any letter case."""

    def __init__(self, base: type[Base]) -> None:
        self._base = base
        self._entries: dict[str, tuple[str, type[Base]]] = {}
        self._searched_packages = False

    def _search_packages(self) -> None:
        """Load the entry points of installed packages. Each is a spec class, or registers some."""
        if self._searched_packages:
            return
        self._searched_packages = True
        from importlib.metadata import entry_points

        for entry_point in entry_points(group="dualloss.losses"):
            try:
                loaded = entry_point.load()
                if isinstance(loaded, type):
                    self.register(entry_point.name, loaded)
            except Exception as error:  # one broken package must not hide every other loss
                warnings.warn(
                    f"cannot load the losses of {entry_point.value}: {error}", stacklevel=3
                )

    def register(self, name: str, cls: type[Base], replace: bool = False) -> None:
        if not (isinstance(cls, type) and issubclass(cls, self._base)):
            raise TypeError(f"only a Spec subclass can be registered as {name!r}, got {cls!r}")
        for key in (*TERM_KEYS, "args"):
            if key in cls.field_kinds:
                raise ValueError(f"{name}: a config gives {key!r} to the term; rename the field")
        _, holder = self._entries.get(name.casefold(), (name, cls))
        # A notebook cell that runs again defines a new class in the same place.
        if _origin(holder) != _origin(cls) and not replace:
            raise ValueError(
                f"{name!r} is taken by {_origin(holder)}; pass replace=True to take it"
            )
        self._entries[name.casefold()] = (name, cls)

    def get(self, name: str) -> type[Base]:
        if name not in self:
            raise ValueError(f"unknown loss {name!r:.80}{nearest(name, self.list())}")
        return self._entries[name.casefold()][1]

    __getitem__ = get

    def name_of(self, cls: type[Base]) -> str:
        if all(registered is not cls for _, registered in self._entries.values()):
            self._search_packages()
        names = [name for name, registered in self._entries.values() if registered is cls]
        if not names:
            raise ValueError(f"{cls.__name__} has no name; decorate it with dualloss.register_loss")
        return names[0]

    def __contains__(self, name: object) -> bool:
        if isinstance(name, str) and name.casefold() not in self._entries:
            self._search_packages()
        return isinstance(name, str) and name.casefold() in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.list())

    def list(self) -> list[str]:
        self._search_packages()
        return sorted((name for name, _ in self._entries.values()), key=str.casefold)


def nearest(name: object, valid: Iterable[str]) -> str:
    """The end of an error message: the valid name that is most like `name`."""
    by_folded = {each.casefold(): each for each in valid}
    typed = unicodedata.normalize("NFKC", str(name)[:100]).casefold()
    matches = difflib.get_close_matches(typed, by_folded, n=1, cutoff=0)
    return f"; the nearest valid name is {by_folded[matches[0]]!r}" if matches else ""


def _origin(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
