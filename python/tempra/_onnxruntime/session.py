"""The methods of onnxruntime's sessions that follow from run() and the lists of values."""

from __future__ import annotations

import abc
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from .._about import ModelMetadata, NodeArg
from .._errors import InputError, UnsupportedError, UsageError
from .binding import IOBinding
from .devices import PROVIDER, OrtEpDevice, OrtMemoryInfo, Providers, check_providers
from .options import RunOptions, SessionOptions
from .profile import Profile
from .value import OrtValue, OrtValueVector, captured, contents_of

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from .._core import Source


@functools.cache
def _executor(process: int) -> Executor:
    """One for each process, since threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="tempra")


class Session:
    def __init__(self, source: Source, sess_options: Any, providers: Providers | None) -> None:
        check_providers(providers, stacklevel=3)
        # Programs read these attributes of onnxruntime's class, private though they are.
        self._model_path = os.fsdecode(source[0]) if source[1] else None
        self._model_bytes = None if source[1] else source[0]
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}
        is_profiled = getattr(sess_options, "enable_profiling", False)
        self._profile = Profile(sess_options.profile_file_prefix if is_profiled else None)

    _sess = property(lambda self: self)
    _model_meta = property(lambda self: self.get_modelmeta())

    @abc.abstractmethod
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]: ...

    @abc.abstractmethod
    def _run_into(self, feed: dict[str, Any], places: Mapping[str, Any]) -> bool:
        """Writes the outputs straight into those arrays, or else does nothing and returns False."""

    @abc.abstractmethod
    def get_inputs(self) -> list[NodeArg]: ...

    @abc.abstractmethod
    def get_outputs(self) -> list[NodeArg]: ...

    @abc.abstractmethod
    def get_overridable_initializers(self) -> list[NodeArg]: ...

    @abc.abstractmethod
    def get_modelmeta(self) -> ModelMetadata: ...

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: contents_of(value) for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, self.run(output_names, feed, run_options)))

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: OrtValueVector,
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: Any,
    ) -> None:
        """`fetches` is empty, or has a value to write into for each name."""
        binding = self.io_binding()
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        for name, value in zip(
            fetch_names, fetches or [OrtValue(None)] * len(fetch_names), strict=True
        ):
            binding.bind_ortvalue_output(name, value)
        binding._run(run_options)
        fetches[:] = binding.get_outputs()

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls callback(outputs, user_data, error), with "" for success."""
        feed = {name: captured(value) for name, value in input_feed.items()}
        names = output_names[:] if output_names else None
        for value in self.get_inputs():
            if value.name not in feed and not value.type.startswith("optional"):
                raise InputError(f"input {value.name!r} is missing")

        def work() -> None:
            try:
                outputs, message = self.run(names, feed, run_options), ""
            except Exception as error:  # Whatever it is, the caller is waiting to hear.
                outputs, message = [], str(error) or type(error).__name__
            try:
                callback(outputs, user_data, message)
            except Exception:  # The executor would hide it.
                sys.excepthook(*sys.exc_info())

        _executor(os.getpid()).submit(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise UsageError("the binding belongs to another session")
        iobinding._run(run_options)

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def end_profiling(self) -> str:
        """Writes the profile and returns its path, or "" if there is none."""
        return self._profile.end()

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: Any = None
    ) -> None:
        check_providers(providers, stacklevel=2)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self.get_inputs()]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self.get_outputs()]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice() for _ in self.get_inputs()]

    def get_provider_graph_assignment_info(self) -> NoReturn:
        raise UnsupportedError("Tempra assigns no nodes to providers; it runs them all itself")

    def get_tuning_results(self) -> list[Any]:
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise UnsupportedError("Tempra has no use for a provider's tuning results")

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """They are hints to providers other than the CPU."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Only GPU providers capture graphs."""

    def enable_fallback(self) -> None:
        """The CPU is the only provider, so there is none to fall back from."""

    def disable_fallback(self) -> None:
        """The CPU is the only provider, so there is none to fall back from."""
