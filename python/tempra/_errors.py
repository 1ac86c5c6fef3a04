"""The exceptions. Each message names the file, node or input at fault."""


class Error(Exception):
    """The base of Tempra's own exceptions."""


# onnxruntime's exceptions. Each of Tempra's is also those that it raises in the same case.


class Fail(Error):
    pass


class InvalidArgument(Error):
    pass


class InvalidGraph(Error):
    pass


class InvalidProtobuf(Error):
    pass


class ModelLoadCanceled(Error):
    pass


class NoSuchFile(Error):
    pass


class Unimplemented(Error):
    """onnxruntime calls it NotImplemented."""


class RuntimeException(Error):
    pass


class InputError(InvalidArgument, ValueError):
    """A model, tensor or file is invalid."""


class UnsupportedError(Unimplemented, InvalidGraph, Fail, NotImplementedError):
    """The model is valid, but uses something that is not implemented or is past a stated limit."""


class UsageError(InvalidArgument, ValueError):
    """An option or argument is wrong."""


class ResourceError(Fail, OSError):
    """Memory, the disk or another program failed."""


class BuildError(Fail, RuntimeError):
    """The C compiler rejected the generated code."""


class RunError(Fail, InvalidArgument, RuntimeException, RuntimeError):
    """The model stopped, for example at an index out of range."""


class InternalError(Fail, RuntimeError):
    """A bug in Tempra."""


class MissingModelError(InputError, NoSuchFile):
    """A session's file does not exist."""


class InvalidModelError(InputError, InvalidProtobuf, InvalidGraph, Fail):
    """A session's model is damaged or invalid."""


class BindingError(InputError, RuntimeError):
    """A bound value or an OrtValue does not fit its use."""


class VerificationError(Error, AssertionError):
    """A result differs from ONNX Runtime's. `node` names the first node whose does."""

    def __init__(self, message: str, node: str = "") -> None:
        super().__init__(message)
        self.node = node


_BY_STATUS = (
    InputError, UnsupportedError, UsageError, ResourceError, BuildError, RunError, InternalError,
)  # fmt: skip


def make_error(status: int, message: str) -> Exception:
    return _BY_STATUS[status - 1](message)
