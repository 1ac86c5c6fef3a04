"""A session's derivatives, each of which is built when it is first asked for."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from . import _core
from ._about import require_unchanged
from ._errors import InputError, UsageError
from ._options import Model, settings_of, source_of
from ._values import Kind, encoded, pack, unpack

if TYPE_CHECKING:
    from ._core import Packed, Setting, Source

Arrays = Mapping[str, Any]


def read_weights(model: Model, names: str | Sequence[str] = "*") -> dict[str, Any]:
    """The initializers that `grad=names` makes arguments of, in the order of those arguments."""
    return _read_weights(source_of(model), names)


def _read_weights(source: Source, names: str | Sequence[str]) -> dict[str, Any]:
    if not isinstance(names, str):
        # Each is a name as it stands, or else a glob.
        names = ",".join(text for name in names for text in (_plain(name), _glob(name)))
    found, arrays = _core.weights(source, [], encoded(names))
    return dict(zip(found, arrays, strict=True))


def _plain(name: str) -> str:
    return re.sub(r"[\\,*?[]", r"\\\g<0>", name)


def _glob(pattern: str) -> str:
    return re.sub(r"[\\,]", r"\\\g<0>", pattern)


def _selected(patterns: Iterable[str], names: Collection[str], what: str) -> list[str]:
    chosen: set[str] = set()
    for pattern in patterns:
        found = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not found:
            raise InputError(f"{pattern!r} names no {what} that is a tensor of floats")
        chosen.update(found)
    return [name for name in names if name in chosen]


@dataclass(frozen=True)
class _Build:
    session: _core.Session
    sources: list[str]
    outputs: list[str]
    weights: dict[str, Any]


class Derivatives:
    def __init__(
        self,
        source: Source,
        stamp: str,
        settings: list[Setting],
        inputs: list[Kind],
        outputs: list[Kind],
    ) -> None:
        self._source = source
        self._stamp = stamp
        self._settings = settings
        self._inputs = {kind.name: kind for kind in inputs}
        self._outputs = {kind.name: kind for kind in outputs}
        self._builds: dict[tuple[str, tuple[str, ...], tuple[str, ...]], _Build] = {}
        self.float_inputs = [kind.name for kind in inputs if kind.has_gradient]
        self.float_outputs = [kind.name for kind in outputs if kind.has_gradient]

    def _require_unchanged(self) -> None:
        require_unchanged(self._source, self._stamp)

    def _build(self, derivative: str, wrt: tuple[str, ...], of: tuple[str, ...]) -> _Build:
        if not wrt or not of:
            raise UsageError(f"a {derivative} needs at least one input or weight, and one output")
        if any(setting[0] == b"--grad" for setting in self._settings):
            raise UsageError("open the session without `grad`; its methods take their own names")
        self._require_unchanged()
        weights = _read_weights(self._source, [name for name in wrt if name not in self._inputs])
        names = dict.fromkeys([*self.float_inputs, *weights])
        sources = _selected(wrt, names, "input or initializer")
        outputs = _selected(of, self.float_outputs, "output")
        own = settings_of(
            {"grad": [*map(_plain, sources)], "grad_outputs": [*map(_plain, outputs)]}
        )
        settings: list[Setting] = [*self._settings, *own, (b"--derivative", encoded(derivative))]
        weights = {name: weights[name] for name in sources if name not in self._inputs}
        session = _core.Session(self._source, settings)
        self._require_unchanged()
        return _Build(session, sources, outputs, weights)

    def run(
        self,
        derivative: str,
        feed: Arrays,
        wrt: Iterable[str],
        of: Iterable[str],
        gradients: Arrays | None = None,
        changes: Arrays | None = None,
    ) -> tuple[_Build, list[Any]]:
        """Returns the build, and what the derivative adds to the model's outputs."""
        key = derivative, tuple(wrt), tuple(of)
        build = self._builds.get(key) or self._builds.setdefault(key, self._build(*key))
        inputs = {**build.weights, **feed}
        kinds = {name: Kind.like(name, array) for name, array in build.weights.items()}
        kinds.update(self._inputs)
        taken = set(kinds)
        for given, names, like in (
            (gradients, build.outputs, self._outputs),
            (changes, build.sources, kinds),
        ):
            if given is not None and set(given) != set(names):
                raise InputError(f"give an array for each of {names}, and not for {list(given)}")
            for name in names if given is not None else []:
                port = f"d_{name}"
                while port in taken:
                    port += "_"
                taken.add(port)
                inputs[port], kinds[port] = (given or {})[name], like[name]

        def pack_input(name: str, value: Any) -> Packed:
            return pack(kinds.get(name) or Kind(name), value)

        outputs = build.session.run(inputs, pack_input)
        return build, [unpack(output) for output in outputs[len(self._outputs) :]]
