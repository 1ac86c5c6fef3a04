from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

# A type's number, int64 dims, and contents: a buffer, a list of bytes, or a list of these.
Packed: TypeAlias = tuple[int, Any, Any]
# An array; or for strings and containers the type's number, a shape and a list.
Output: TypeAlias = Any
# A path or a model's bytes, and whether it is a path.
Source: TypeAlias = tuple[bytes, bool]
# A flag and its value. --op may add C source, and --const a Packed.
Setting: TypeAlias = tuple[bytes, bytes | None] | tuple[bytes, bytes, bytes | Packed]
# The name, type, shape, item, keys and labels of a tempra_value_info.
Described: TypeAlias = tuple[str, int, list[int | str] | None, Any, Any, list[int | str] | None]
# The fields of _about.About.
About: TypeAlias = tuple[
    list[str],
    int,
    list[str],
    list[str],
    str,
    int,
    int,
    list[Described],
    list[Described],
    list[Described],
    list[str],
    list[str],
    list[str],
]

# Inputs by name or in order, and the function that packs those that are not plain arrays.
Feed: TypeAlias = dict[str, Any] | Sequence[Any]
Packer: TypeAlias = Callable[[Any, Any], Packed]

version: str

def bind(
    ndarray: type, dtypes: Mapping[int, np.dtype[Any]], make_error: Callable[[int, str], Exception]
) -> None: ...
def compile(model: Source, options: list[Setting], folder: bytes) -> str: ...
def dump(model: Source, options: list[Setting], stage: bytes) -> str: ...
def about(model: Source, options: list[Setting]) -> About: ...
def weights(
    model: Source, options: list[Setting], globs: bytes
) -> tuple[list[str], list[Output]]: ...

class Session:
    def __new__(cls, model: Source, options: list[Setting]) -> Session: ...
    def describe(self) -> tuple[str, list[Described], list[Described], About]: ...
    def sample(self) -> list[Output]: ...
    def run(self, feed: Feed, pack: Packer) -> list[Output]: ...
    # Writes into an array for each output. False, without a run, if one does not fit.
    def run_into(self, feed: Feed, pack: Packer, arrays: list[Any]) -> bool: ...
    def free_dims(self) -> list[str]: ...
    def workspace_bytes(self, dims: tuple[int, ...], /) -> int: ...
    # As tempra_session_call(), with addresses as integers.
    def call(
        self,
        dims: tuple[int, ...],
        tensors: list[int],
        which_pass: int = 0,
        workspace: int = 0,
        workspace_bytes: int = 0,
        /,
    ) -> None: ...

class Stream:
    def __new__(cls, session: Session) -> Stream: ...
    def run(self, feed: Feed, pack: Packer) -> list[Output]: ...
    def get_state(self) -> tuple[list[str], list[Output]]: ...
    def set_state(self, feed: Feed, pack: Packer) -> None: ...
    def copy(self) -> Stream: ...

class Pipeline:
    # Each kind is its name, whether it reads, whether it has state, and a _Bridge.
    def __new__(
        cls,
        spec: bytes,
        is_path: bool,
        folder: bytes,
        threads: int,
        prefetch: int,
        shard: int,
        shard_count: int,
        kinds: tuple[tuple[bytes, bool, bool, Any], ...],
    ) -> Pipeline: ...
    def describe(self) -> tuple[int, int, int, int, list[str], bytes, list[str]]: ...
    def status(self) -> tuple[int, int, int, list[str]]: ...
    def next(self) -> list[Output]: ...
    def save(self) -> list[Output]: ...
    def restore(self, state: bytes) -> object: ...
    def checkpoint(self, folder: bytes) -> object: ...
    def resume(self, folder: bytes) -> tuple[int, str]: ...
    def close(self) -> None: ...
