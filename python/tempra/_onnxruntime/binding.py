"""IOBinding: inputs that each run reads where they lie, and outputs that it writes in place."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import BindingError, InputError
from .devices import require_cpu
from .options import RunOptions, check_running
from .value import OrtValue, OrtValueVector, array_at, captured

if TYPE_CHECKING:
    from .session import Session


def _fits(place: Any, result: Any) -> bool:
    return (
        isinstance(place, np.ndarray)
        and isinstance(result, np.ndarray)
        and (place.dtype, place.shape) == (result.dtype, result.shape)
    )


def _described(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else "not a tensor"


class IOBinding:
    """Outputs may share memory with inputs: the results are as if all inputs were read first."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._names = {
            x.name for x in session.get_inputs() + session.get_overridable_initializers()
        }
        self._inputs: dict[str, Any] = {}
        # In the order of binding. One without memory is None until a run gives it some.
        self._outputs: dict[str, Any] = {}
        self._callers: set[str] = set()  # The outputs whose memory the caller gave.

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._names:
            known = ", ".join(map(repr, sorted(self._names)))
            raise BindingError(f"the model has no input {name!r}; it has {known}")
        self._inputs[name] = captured(arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without an address, the first run allocates, and later ones reuse that if it fits."""
        require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
            self._callers.discard(name)
        elif element_type is None or shape is None:
            raise BindingError(f"the address for output {name!r} needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not ortvalue.has_value():
            self.bind_output(name)
            return
        array = ortvalue.numpy()
        if not array.flags.writeable:
            raise BindingError(f"the array for output {name!r} is read-only")
        self._outputs[name] = array
        self._callers.add(name)

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._outputs.values()))

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.deepcopy(value) for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._callers.clear()

    def synchronize_inputs(self) -> None:
        """Nothing is ever under way outside a run."""

    def synchronize_outputs(self) -> None:
        """Nothing is ever under way outside a run."""

    @property
    def _iobinding(self) -> IOBinding:
        return self

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._outputs:
            raise BindingError("bind at least one output")
        check_running(run_options)
        places = self._outputs
        try:
            are_arrays = all(isinstance(place, np.ndarray) for place in places.values())
            if not (are_arrays and self._session._run_into(self._inputs, places)):
                self._store(self._session.run(list(places), self._inputs))
        except InputError as error:
            raise BindingError(str(error)) from None
        check_running(run_options)

    def _store(self, values: list[Any]) -> None:
        results = dict(zip(self._outputs, values, strict=True))
        for name, place in self._outputs.items():
            if name in self._callers and not _fits(place, results[name]):
                raise BindingError(
                    f"output {name!r} is {_described(results[name])}, but what is bound to it is "
                    f"{_described(place)}"
                )
        for name, result in results.items():
            if _fits(self._outputs[name], result):
                np.copyto(self._outputs[name], result)
            else:
                self._outputs[name] = result
