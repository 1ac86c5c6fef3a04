"""Giving a model other initializers. They are compiled in, so this edits it, with `onnx`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .. import _core
from .._about import About, require_unchanged
from .._errors import InputError, UnsupportedError
from .._values import Kind, pack
from .value import contents_of

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, TensorProto

    from .._core import Packed, Packer, Setting, Source

_LARGEST_MESSAGE = 2**31 - 1


def load(source: Source, purpose: str) -> ModelProto:
    """Without its external data."""
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError:
        raise UnsupportedError(f"{purpose} needs: pip install onnx") from None
    name = os.fsdecode(source[0]) if source[1] else "the model"
    try:
        if source[1]:
            return onnx.load(name, "protobuf", load_external_data=False)
        return onnx.load_from_string(source[0])
    except (DecodeError, OSError) as error:
        raise InputError(f"{purpose} needs an ONNX file, and cannot read {name}: {error}") from None


def folder_of(source: Source) -> str | None:
    return os.path.dirname(os.fsdecode(source[0])) if source[1] else None


def _tensors(graph: GraphProto) -> Iterator[tuple[str, TensorProto | None]]:
    """Each with its name as a constant of the graph, or "". None is a constant in another form."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    yield from ((sparse.values.name, None) for sparse in graph.sparse_initializer)
    for node in graph.node:
        name = node.output[0] if node.op_type == "Constant" and node.output else ""
        for attribute in node.attribute:
            yield name, attribute.t if attribute.HasField("t") else None
            for inner in (attribute.g, *attribute.graphs):
                yield from _tensors(inner)


def take_in(
    model: ModelProto, folder: str | None, files: Mapping[str, bytes] | None = None
) -> None:
    """Moves external data into the model, from `files` by their names or else from the folder."""
    import onnx
    from onnx import external_data_helper as external

    for _, tensor in _tensors(model.graph) if files else []:
        if tensor is None or not external.uses_external_data(tensor):
            continue
        info = external.ExternalDataInfo(tensor)
        if (contents := (files or {}).get(os.path.normpath(info.location))) is not None:
            tensor.raw_data = bytes(memoryview(contents)[info.offset or 0 :][: info.length or None])
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    try:
        if folder is not None:
            external.load_external_data_for_model(model, folder)
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise InputError(f"the model's external data cannot be read: {error}") from None


def as_source(model: ModelProto) -> Source:
    from google.protobuf.message import EncodeError

    try:
        data = model.SerializeToString()
        if len(data) <= _LARGEST_MESSAGE:
            return data, False
    except (EncodeError, ValueError):
        pass
    raise UnsupportedError("a model of over 2 GiB cannot be edited for a session; edit its file")


def replace(model: ModelProto, arrays: Mapping[str, Any]) -> set[str]:
    """Gives initializers those values, and returns the names that it found."""
    from onnx import helper, numpy_helper

    found = set()
    for name, tensor in _tensors(model.graph):
        if not name or name not in arrays:
            continue
        if tensor is None:
            raise UnsupportedError(
                f"{name!r} is not stored as a dense tensor, so cannot be replaced"
            )
        new = numpy_helper.from_array(arrays[name], name)
        if (new.data_type, list(new.dims)) != (tensor.data_type, list(tensor.dims)):
            raise InputError(
                f"initializer {name!r} is "
                f"{helper.tensor_dtype_to_np_dtype(tensor.data_type)}{list(tensor.dims)}, but "
                f"the session options give {arrays[name].dtype}{list(new.dims)}"
            )
        tensor.CopyFrom(new)
        found.add(name)
    return found


class Overrides:
    """Runs that give some initializers as inputs. Each set of names has a build of its own."""

    def __init__(
        self,
        source: Source,
        about: About,
        settings: list[Setting],
        plain: Callable[[dict[str, Any], Packer], list[Any]],
    ) -> None:
        self._source, self._stamp, self._settings, self._plain = (
            source,
            about.stamp,
            settings,
            plain,
        )
        self._kinds = {kind.name: kind for kind in map(Kind.of, about.overridable)}
        self._builds: dict[frozenset[str], _core.Session] = {}

    def run(self, feed: dict[str, Any], pack_input: Packer) -> list[Any]:
        if self._kinds.keys().isdisjoint(feed):
            return self._plain(feed, pack_input)

        def pack_either(name: str, value: Any) -> Packed:
            kind = self._kinds.get(name)
            return pack(kind, contents_of(value)) if kind else pack_input(name, value)

        names = frozenset(self._kinds.keys() & feed)
        build = self._builds.get(names) or self._builds.setdefault(names, self._build(names))
        return build.run(feed, pack_either)

    def _build(self, names: frozenset[str]) -> _core.Session:
        model = load(self._source, "giving an initializer as an input")
        dense, sparse = model.graph.initializer, model.graph.sparse_initializer
        for i in reversed(range(len(dense))):
            if dense[i].name in names:
                del dense[i]
        for i in reversed(range(len(sparse))):
            if sparse[i].values.name in names:
                del sparse[i]
        take_in(model, folder_of(self._source))
        require_unchanged(self._source, self._stamp)
        return _core.Session(as_source(model), self._settings)
