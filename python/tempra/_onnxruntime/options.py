"""SessionOptions and RunOptions.

Most of onnxruntime's settings steer its own optimiser, allocator and log, and mean nothing here.
Those that would change results are honoured or refused.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from .._about import About
from .._errors import InputError, ModelLoadCanceled, RunError, UnsupportedError, UsageError
from . import foreign, initializers
from .devices import OrtEpDevice, check_providers
from .enums import ExecutionMode, ExecutionOrder, GraphOptimizationLevel
from .value import OrtValue

if TYPE_CHECKING:
    from .._core import Source
    from .._options import Options

# What the module's functions have set for all later sessions.
defaults: Options = {}

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_SAVED_MODEL = "session.optimized_model_filepath"
# Entries that Tempra cannot honour, unless they have their default value.
_REFUSED_ENTRIES = {
    "ep.context_enable": "0",
    "mlas.qnbit.force_fp32": "0",
    "optimization.enable_cast_chain_elimination": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.compile_only": "0",
    "session.gqa_value_layout": "BNSH",
    "session.load_model_format": "ONNX",
    "session.moe.offload.min_expert_weight": "0",
    "session.moe.offload.tail_substitution_threshold": "0",
    "session.save_model_format": "ONNX",
    "session.set_denormal_as_zero": "0",
}


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]


@dataclass(eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: Any = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: Any = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = -1
    dims: dict[str, int] = field(default_factory=dict)
    entries: dict[str, str] = field(default_factory=dict)
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_order: Any = ExecutionOrder.DEFAULT
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def __post_init__(self) -> None:
        self._denotations: dict[str, int] = {}
        self._initializers: dict[str, Any] = {}
        self._external: dict[str, Any] = {}
        self._files: dict[str, bytes] = {}
        self._has_providers = self._is_cancelled = False

    def add_session_config_entry(self, key: str, value: str) -> None:
        if value and value != _REFUSED_ENTRIES.get(key, value):
            raise UnsupportedError(f"Tempra cannot honour the session entry {key}={value}")
        self.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self.entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dims[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denotations[denotation.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Takes the place of the initializer of that name, in any model that has one."""
        if name in self._initializers:
            raise UsageError(f"the options already have an initializer {name!r}")
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self._external.update(zip(names, [value.numpy() for value in values], strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[os.path.normpath(name)] = bytes(memoryview(buffer).cast("B")[:length])

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(
            f"Tempra cannot load {path}, which is written against onnxruntime's C API; give the "
            "session your operators as `operators`"
        )

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        check_providers([name], stacklevel=2)
        self._has_providers = True

    def add_provider_for_devices(
        self, devices: Sequence[OrtEpDevice], options: Mapping[str, str]
    ) -> None:
        self._has_providers = True

    def set_provider_selection_policy(self, policy: Any) -> None:
        self._has_providers = True

    def set_provider_selection_policy_delegate(self, delegate: Any) -> None:
        self._has_providers = True

    def has_providers(self) -> bool:
        return self._has_providers

    def set_load_cancellation_flag(self, value: bool) -> None:
        self._is_cancelled = value

    def set_ep_context_data_read_func(self, read_func: Any, max_data_size: int) -> NoReturn:
        raise UnsupportedError("Tempra cannot read a model that a provider has compiled")

    def clear_ep_context_data_read_func(self) -> None:
        """There never is one."""


@dataclass(eq=False)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    def __post_init__(self) -> None:
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        raise UnsupportedError("Tempra has no adapters; give the adapter's tensors as inputs")


def check_running(run_options: RunOptions | None) -> None:
    if getattr(run_options, "terminate", False):
        raise RunError("the run ended because the terminate flag of its options is set")


def _own(given: Any) -> SessionOptions:
    """What can be read from onnxruntime's own options."""
    if isinstance(given, SessionOptions):
        return given
    own = SessionOptions()
    for name in vars(own).keys() & dir(given):
        setattr(own, name, getattr(given, name))
    for key in [*_REFUSED_ENTRIES, _DATA_FOLDER, _SAVED_MODEL]:
        try:
            value = given.get_session_config_entry(key)
        except (AttributeError, RuntimeError):
            continue
        own.add_session_config_entry(key, value)
    return own


def _edited(source: Source, given: SessionOptions) -> Source:
    folder = given.entries.get(_DATA_FOLDER)
    if not (given._initializers or given._external or given._files or given._denotations or folder):
        return source
    model = initializers.load(source, "changing a model through its session options")
    found = initializers.replace(model, given._external | given._initializers)
    if missing := given._external.keys() - found:
        raise InputError(f"the model has no initializer {min(missing)!r} to replace")
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if (size := given._denotations.get(dim.denotation.lower())) is None:
                continue
            if dim.HasField("dim_value") and dim.dim_value not in (size, -1):
                raise InputError(
                    f"the dimension {dim.denotation} of input {value.name!r} is {dim.dim_value}, "
                    f"and cannot be {size}"
                )
            dim.dim_value = size
    initializers.take_in(model, folder or initializers.folder_of(source), given._files)
    return initializers.as_source(model)


def apply_options(source: Source, sess_options: Any, options: Options) -> Source:
    """Fills in Tempra's options where they are not given, and returns the model to build."""
    given = _own(sess_options)
    if given._is_cancelled:
        raise ModelLoadCanceled("the options' flag cancelled the loading of the model")
    source = _edited(source, given)
    if foreign.is_onnxruntimes(sess_options):
        foreign.refuse_hidden_weights(
            sess_options, About.read(source), _SAVED_MODEL in given.entries
        )
    if options.get("threads") is None:
        count = given.intra_op_num_threads or int(
            given.entries.get("session.intra_op_num_threads", 0)
        )
        shared = "auto" if given.use_per_session_threads else defaults.get("threads", "auto")
        options["threads"] = count if count > 0 else shared
    if "seed" in defaults:
        options.setdefault("seed", defaults["seed"])
    if given.dims:
        # One set of options may serve several models, so names that this one lacks are no error.
        dims = About.read(source).dims_for(given.dims)
        options["dims"] = {**dims, **(options.get("dims") or {})}
    return source


def save_model(source: Source, about: About, sess_options: Any) -> None:
    """Tempra's optimisations have no form in ONNX, so the optimised model is the model itself."""
    given = _own(sess_options)
    path = given.optimized_model_filepath or given.entries.get(_SAVED_MODEL)
    if not path:
        return
    if os.fspath(path).endswith(".ort") or not about.ir_version:
        raise UnsupportedError(f"Tempra saves only an ONNX model as ONNX, and cannot write {path}")
    if source[1] and os.path.exists(path) and os.path.samefile(source[0], path):
        return
    if about.external_file_count:
        model = initializers.load(source, "saving a model that has external data")
        initializers.take_in(model, initializers.folder_of(source))
        source = initializers.as_source(model)
    if source[1]:
        shutil.copyfile(source[0], path)
    else:
        with open(path, "wb") as file:
            file.write(source[0])
