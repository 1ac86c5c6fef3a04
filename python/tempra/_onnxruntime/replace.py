"""Making `import onnxruntime` give Tempra.

A finder at the head of sys.meta_path serves the package, `capi` and `backend`. Where onnxruntime is
installed, the package's path is still its folder, so its tools in Python, such as `quantization`,
are imported from there and run on Tempra's sessions.
"""

from __future__ import annotations

import importlib
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import _errors
from .._options import Options
from .functions import VERSION

_NAME = "onnxruntime"
# Its exceptions for cases that Tempra never meets.
_UNRAISED = "DeviceReset EPFail EngineError ModelLoaded ModelRequiresCompilation NoModel NotFound"
# The native functions that its tools call. None of them runs a model.
_BORROWED = ("quantize_", "pack_fp4_", "get_all_operator_schema", "get_all_opkernel_def")

_lock = threading.RLock()
_real: dict[str, ModuleType] = {}  # onnxruntime's own modules, while they are out of sys.modules.


def _public(module: str) -> dict[str, Any]:
    names = vars(importlib.import_module(f"{__package__}.{module}"))
    return {name: value for name, value in names.items() if not name.startswith("_")}


def _missing(name: str) -> Any:
    if name.startswith(_BORROWED):
        try:
            return getattr(real_onnxruntime().capi.onnxruntime_pybind11_state, name)
        except ImportError:
            pass
    raise AttributeError(f"Tempra stands in for onnxruntime, and has no {name!r}")


_EXCEPTIONS = {
    **{name: type(name, (_errors.Error,), {}) for name in _UNRAISED.split()},
    "Fail": _errors.Fail,
    "InvalidArgument": _errors.InvalidArgument,
    "InvalidGraph": _errors.InvalidGraph,
    "InvalidProtobuf": _errors.InvalidProtobuf,
    "ModelLoadCanceled": _errors.ModelLoadCanceled,
    "NoSuchFile": _errors.NoSuchFile,
    "NotImplemented": _errors.Unimplemented,
    "RuntimeException": _errors.RuntimeException,
}


def _about() -> dict[str, Any]:
    return {"__version__": VERSION, "package_name": _NAME}


def _package() -> dict[str, Any]:
    return _public("api") | _about() | {"version": VERSION, "cuda_version": ""}


def _native() -> dict[str, Any]:
    from .options import SessionOptions
    from .value import OrtValueVector

    extras = {"OrtValueVector": OrtValueVector, "get_default_session_options": SessionOptions}
    return _public("api") | _EXCEPTIONS | extras | {"__getattr__": _missing}


def _collection() -> dict[str, Any]:
    from .session import Session

    return _public("api") | {"Session": Session}


# What each module holds, by its name within the package.
_MODULES: dict[str, Callable[[], dict[str, Any]]] = {
    "": _package,
    ".backend": lambda: _public("backend"),
    ".backend.backend": lambda: _public("backend"),
    ".backend.backend_rep": lambda: _public("backend"),
    ".capi": dict,
    ".capi._pybind_state": _native,
    ".capi.build_and_package_info": _about,
    ".capi.onnxruntime_inference_collection": _collection,
    ".capi.onnxruntime_pybind11_state": _native,
}
_UNLESS_INSTALLED: dict[str, Callable[[], dict[str, Any]]] = {
    ".transformers": dict,
    ".transformers.io_binding_helper": lambda: _public("type_helper"),
}


def _is_within(name: str) -> bool:
    return name.partition(".")[0] == _NAME


class _Finder:
    """Also the loader of what it finds."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if not _is_within(name):
            return None
        part, installed = name.removeprefix(_NAME), PathFinder.find_spec(_NAME)
        # A folder that an uninstallation left behind has no origin.
        folders = installed.submodule_search_locations if installed and installed.origin else None
        served = _MODULES if folders else _MODULES | _UNLESS_INSTALLED
        if part not in served:
            return None
        is_package = any(other.startswith(f"{part}.") for other in served)
        loader: Any = self
        spec = ModuleSpec(name, loader, origin=__file__, is_package=is_package)
        spec.has_location = True
        if folders and not part:
            spec.submodule_search_locations = list(folders)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """The default kind of module will do."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update((_MODULES | _UNLESS_INSTALLED)[module.__name__.removeprefix(_NAME)]())
        if module.__name__ == _NAME:  # Programs reach these as attributes, without an import.
            for part in _MODULES:
                if part.startswith(".capi"):
                    importlib.import_module(_NAME + part)

    def find_distributions(self, context: Any = None) -> list[Any]:
        """For programs that ask importlib.metadata whether onnxruntime is installed."""
        from importlib import metadata

        wanted = getattr(context, "name", None) or _NAME
        installed = metadata.DistributionFinder.Context(name=_NAME)
        if wanted.lower() != _NAME or any(
            metadata.MetadataPathFinder().find_distributions(installed)
        ):
            return []

        class StandIn(metadata.Distribution):
            def read_text(self, filename: str) -> str | None:
                about = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {VERSION}\n"
                return {"METADATA": about, "top_level.txt": f"{_NAME}\n"}.get(filename)

            def locate_file(self, path: Any) -> Any:
                return Path(__file__).parent / path

        return [StandIn()]


_finder: Any = _Finder()


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _is_within(name)}


def replace_onnxruntime() -> None:
    """From here on, `import onnxruntime` and its submodules give Tempra.

    Call it before importing the libraries that use onnxruntime: those that have already imported
    it keep the one they have.
    """
    with _lock:
        if _finder not in sys.meta_path:
            _real.update(_take_modules())
            sys.meta_path.insert(0, _finder)
            importlib.import_module(_NAME)


def drop_unknown_keywords(options: Any) -> None:
    """onnxruntime's sessions ignore them, so libraries pass some. Otherwise they are an error."""
    if _finder in sys.meta_path:
        for key in options.keys() - Options.__annotations__:
            warnings.warn(f"a session has no keyword {key!r}, and ignores it", stacklevel=3)
            del options[key]


def real_onnxruntime() -> Any:
    """onnxruntime itself, even after it was replaced. Raises ImportError if it is not installed."""
    with _lock:
        if _finder not in sys.meta_path:
            return importlib.import_module(_NAME)
        if _real.get(_NAME) is None:
            ours = _take_modules()
            sys.meta_path.remove(_finder)
            try:
                sys.modules.update(_real)
                importlib.import_module(_NAME)
            finally:
                _real.update(_take_modules())
                sys.modules.update(ours)
                sys.meta_path.insert(0, _finder)
        return _real[_NAME]
