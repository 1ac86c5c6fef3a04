"""Running a model: a stand-in for onnxruntime.InferenceSession."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from . import _core
from ._about import About, ModelMetadata, NodeArg
from ._derivatives import Arrays, Derivatives
from ._errors import InputError, InvalidModelError, MissingModelError, UsageError
from ._onnxruntime.devices import Providers
from ._onnxruntime.initializers import Overrides
from ._onnxruntime.options import RunOptions, apply_options, check_running, save_model
from ._onnxruntime.replace import drop_unknown_keywords
from ._onnxruntime.session import Session
from ._onnxruntime.value import contents_of
from ._options import Model, Options, settings_of, source_of
from ._values import Kind, pack, unpack

if TYPE_CHECKING:
    from ._core import Packed, Packer, Setting, Source

Names = str | Sequence[str] | None


def _names(given: Names, default: Sequence[str]) -> Sequence[str]:
    return default if given is None else [given] if isinstance(given, str) else given


class _Inputs(dict[str, Kind]):
    def pack(self, name: str, value: Any) -> Packed:
        return pack(self.get(name) or Kind(name), contents_of(value))


def _open(
    source: Source, sess_options: Any, options: Options
) -> tuple[Source, list[Setting], _core.Session]:
    try:
        source = apply_options(source, sess_options, options)
        settings = settings_of(options)
        return source, settings, _core.Session(source, settings)
    except InputError as error:
        missing = source[1] and not os.path.exists(source[0])
        raise (MissingModelError if missing else InvalidModelError)(str(error)) from None


class InferenceSession(Session):
    """Compiles, builds and loads a model, or takes it from the cache.

    The model is a path, bytes or a ModelProto; or the path of a library that was compiled with
    `shared`, which needs no C compiler. One session may run on several threads, and after a fork.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool | int = True,
        read_config_from_model: bool | int = False,
        **options: Unpack[Options],
    ) -> None:
        """The three named keywords are onnxruntime's, and steer nothing that Tempra has."""
        source = source_of(path_or_bytes)
        drop_unknown_keywords(options)
        super().__init__(source, sess_options, providers)
        source, settings, self._session = _open(source, self._sess_options, options)
        source = (os.path.abspath(source[0]), True) if source[1] else source
        self._target, inputs, outputs, about = self._session.describe()
        self._about = About(*about)
        self._inputs = _Inputs((kind.name, kind) for kind in map(Kind.of, inputs))
        self._pack = self._inputs.pack
        self._outputs = [Kind.of(output) for output in outputs]
        self._positions = {kind.name: i for i, kind in enumerate(self._outputs)}
        self._special = [(i, kind) for i, kind in enumerate(self._outputs) if not kind.is_plain]
        self._derivatives = Derivatives(
            source, self._about.stamp, settings, [*self._inputs.values()], self._outputs
        )
        self._run: Callable[[dict[str, Any], Packer], list[Any]] = self._session.run
        if self._about.overridable:
            self._run = Overrides(source, self._about, settings, self._run).run
        self._run = self._profile.watch(self._run)
        save_model(source, self._about, self._sess_options)

    @property
    def target(self) -> str:
        """What the model was built for, such as "x86-64-v3"."""
        return self._target

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them for None. The GIL is released meanwhile."""
        feed = input_feed if type(input_feed) is dict else self._as_dict(input_feed)
        if run_options is None:
            outputs = self._run(feed, self._pack)
        else:
            check_running(run_options)
            outputs = self._run(feed, self._pack)
            check_running(run_options)
        if not output_names:
            return self._unpacked(outputs) if self._special else outputs
        self._unpacked(outputs)
        return [outputs[i] for i in self._places(output_names)]

    def _run_into(self, feed: dict[str, Any], places: Mapping[str, Any]) -> bool:
        if (
            self._special
            or self._profile.is_on
            or places.keys() != self._positions.keys()
            or not feed.keys() <= self._inputs.keys()
        ):
            return False
        return self._session.run_into(feed, self._pack, [places[y.name] for y in self._outputs])

    def stream(self) -> Stream:
        """A fresh state to run on, for a session that was made with `state`."""
        return Stream(self, _core.Stream(self._session))

    def _unpacked(self, outputs: list[Any]) -> list[Any]:
        for i, kind in self._special:
            outputs[i] = unpack(outputs[i], kind.labels)
        return outputs

    def _places(self, output_names: Sequence[str]) -> list[int]:
        try:
            return [self._positions[name] for name in output_names]
        except KeyError as error:
            if isinstance(output_names, str):
                raise UsageError(f"give the outputs as a list: [{output_names!r}]") from None
            known = ", ".join(map(repr, self._positions))
            raise InputError(f"the model has no output {error}; it has {known}") from None

    def vjp(self, inputs: Arrays, gradients: Arrays, wrt: Names = None) -> dict[str, Any]:
        """From the gradients of some outputs, those of the inputs or weights in `wrt`, by name.

        `wrt` holds names or globs, and defaults to every float input. A weight that it names may
        be among `inputs`, and otherwise has the model's value.
        """
        sources = _names(wrt, self._derivatives.float_inputs)
        build, results = self._derivatives.run("vjp", inputs, sources, gradients, gradients)
        return dict(zip(build.sources, results, strict=True))

    def jvp(self, inputs: Arrays, changes: Arrays, of: Names = None) -> dict[str, Any]:
        """From changes of some inputs or weights, those of the outputs in `of`, or of all."""
        outputs = _names(of, self._derivatives.float_outputs)
        build, results = self._derivatives.run("jvp", inputs, changes, outputs, None, changes)
        return dict(zip(build.outputs, results, strict=True))

    def hvp(self, inputs: Arrays, gradients: Arrays, changes: Arrays) -> dict[str, Any]:
        """How vjp() changes with those inputs or weights: a Hessian times a vector."""
        build, results = self._derivatives.run(
            "hvp", inputs, changes, gradients, gradients, changes
        )
        return dict(zip(build.sources, results, strict=True))

    def jacobian(
        self, inputs: Arrays, wrt: Names = None, of: Names = None
    ) -> dict[str, dict[str, Any]]:
        """result[y][x] has the axes of the output y, and then those of the input or weight x."""
        sources = _names(wrt, self._derivatives.float_inputs)
        outputs = _names(of, self._derivatives.float_outputs)
        build, results = self._derivatives.run("jacobian", inputs, sources, outputs)
        matrices = iter(results)
        return {y: {x: next(matrices) for x in build.sources} for y in build.outputs}

    @staticmethod
    def _as_dict(feed: Mapping[str, Any]) -> dict[str, Any]:
        if not hasattr(feed, "items"):
            raise TypeError(f"the inputs must be a dict by name, not a {type(feed).__name__}")
        return dict(feed.items())

    def sample_inputs(self) -> dict[str, Any]:
        """Seeded inputs, as `tempra bench` draws them. Each free dimension is 1 if it can be."""
        return dict(zip(self._inputs, map(unpack, self._session.sample()), strict=True))

    # Programs often ask for these before every run.

    @functools.cached_property
    def _inputs_meta(self) -> list[NodeArg]:
        return self._about.node_args(self._inputs.values(), self._about.inputs)

    @functools.cached_property
    def _outputs_meta(self) -> list[NodeArg]:
        return self._about.node_args(self._outputs, self._about.outputs)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta[:]

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta[:]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The initializers that a run may be given as inputs."""
        return self._about.node_args(map(Kind.of, self._about.overridable), [])

    def get_modelmeta(self) -> ModelMetadata:
        return self._about.metadata()


class Stream:
    """Runs that each start from the state that the last one left. Use it from one thread at a time.

    After a failed run the state is as it was, or else later runs are refused until a reset.
    """

    def __init__(self, session: InferenceSession, core: _core.Stream) -> None:
        self._session, self._core = session, core

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """As the session's run(), without the inputs and outputs that are state."""
        session = self._session
        if run_options is not None:
            check_running(run_options)
        # A wrong name must fail before the state moves on.
        places = session._places(output_names) if output_names else None
        feed = input_feed if type(input_feed) is dict else session._as_dict(input_feed)
        outputs = session._unpacked(self._core.run(feed, session._pack))
        return [outputs[i] for i in places] if places else outputs

    def reset(self) -> None:
        self.set_state({})

    def get_state(self) -> dict[str, Any]:
        """Copies of the state's tensors, by their inputs' names. A fresh stream has none."""
        names, tensors = self._core.get_state()
        return dict(zip(names, map(unpack, tensors), strict=True))

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._core.set_state(self._session._as_dict(state), self._session._pack)

    def copy(self) -> Stream:
        """A stream that goes on from the same state, independently."""
        return Stream(self._session, self._core.copy())

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Stream:
        return self.copy()
