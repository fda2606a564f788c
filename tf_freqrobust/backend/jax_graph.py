"""Reads a model's operations from its jaxpr, and evaluates them one by one."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp
import keras

from tf_freqrobust.backend.graph import Bypass, Graph, Kind, Operation

# Primitives, and JAX's own functions. These are taken whole, and all others are opened.
_NAMES = {
    Kind.LINEAR: """_pad _resize add add_any broadcast_in_dim concatenate convert_element_type copy
        dynamic_slice expand_dims gather neg pad reduce_sum reshape rev slice split squeeze stack
        sub transpose unstack reduce_window_sum""",
    Kind.NETWORK: "conv_general_dilated dot_general",
    Kind.CONTINUOUS: """_var abs celu div elu erf erfc exp expm1 hard_sigmoid hard_silu hard_tanh
        integer_pow leaky_relu log log1p log_softmax logistic max min mul pow reduce_max reduce_min
        relu relu6 rsqrt selu silu soft_sign softplus sqrt square tanh reduce_window_max""",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_ALIASES = {"stop_gradient": "StopGradient"}


class _Tensor(NamedTuple):
    """Stands for a value that depends on the input, and is not computed yet."""

    number: int


class ModelGraph(Graph):
    """Traces `call(inputs)`. What it does to the model's variables is done by `evaluate`."""

    def __init__(self, model: keras.Layer, call: Callable[[Any], Any], inputs: jax.Array) -> None:
        self._model, self._inputs = model, inputs
        self._changed: list[keras.Variable] = []

        def stateless(inputs: jax.Array) -> list[jax.Array]:
            state = [(variable, variable.value) for variable in model.variables]
            with keras.StatelessScope(state, collect_losses=True) as scope:
                before = [variable.value for variable in model.variables]
                returned = call(inputs)
                pairs = zip(model.variables, before, strict=True)
                self._changed = [variable for variable, old in pairs if variable.value is not old]
                return [returned, *(variable.value for variable in self._changed), *scope.losses]

        self.operations, self.shapes, self.dtypes = [], [], []
        self._results = self._read(jax.make_jaxpr(stateless)(inputs), [self._add_tensor(inputs)])
        returned = self._results[0]
        self.output = returned.number if isinstance(returned, _Tensor) else None

    def evaluate(
        self, bypasses: Mapping[int, Bypass], differentiated: Sequence[int | None] = ()
    ) -> tuple[Any, list[Any]]:
        # JAX differentiates as it goes, and some operations refuse even if nothing needs them to.
        bypassed = {operation for bypass in bypasses.values() for operation in bypass.operations}
        with_gradient = set(self.leading_to(differentiated)) - bypassed
        values = [self._inputs]
        for operation in self.operations:
            inputs = [values[tensor] for tensor in operation.inputs]
            if differentiated and operation not in with_gradient:
                inputs = jax.lax.stop_gradient(inputs)
            values += operation.apply(inputs)
            for tensor in operation.outputs:
                if bypass := bypasses.get(tensor):
                    values[tensor] = bypass.joined(values[bypass.source], values[tensor])
        returned, *effects = (
            values[result.number] if isinstance(result, _Tensor) else result
            for result in self._results
        )
        for variable, value in zip(self._changed, effects, strict=False):
            variable.assign(value)
        for penalty in effects[len(self._changed) :]:
            self._model.add_loss(penalty)
        return returned, values

    def _add_tensor(self, like: Any) -> _Tensor:
        self.shapes.append(tuple(like.shape) if _is_float(like) and like.shape else None)
        self.dtypes.append(str(getattr(like, "dtype", None)))
        return _Tensor(len(self.shapes) - 1)

    def _read(self, closed: Any, arguments: Sequence[Any], scope: str = "") -> list[Any]:
        """Lists the equations that depend on the input, and computes the others at once."""
        jaxpr = closed.jaxpr
        known = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True)
        )

        def look_up(variable: Any) -> Any:
            is_literal = isinstance(variable, jax.extend.core.Literal)
            return variable.val if is_literal else known[variable]

        for equation in jaxpr.eqns:
            inputs = [look_up(variable) for variable in equation.invars]
            varying = [place for place, value in enumerate(inputs) if isinstance(value, _Tensor)]
            name, where = _name(equation), f"{scope}/{equation.source_info.name_stack}"
            apply = functools.partial(_apply, jaxpr, equation, inputs, varying)
            results: list[Any]
            if not varying:
                results = apply([])
            elif equation.primitive.name in ("jit", "pjit") and name not in _KINDS:
                results = self._read(equation.params["jaxpr"], inputs, where)
            else:
                results = [self._add_tensor(variable.aval) for variable in equation.outvars]
                self.operations.append(
                    Operation(
                        name=_ALIASES.get(name, name),
                        kind=_kind(equation, name, varying),
                        scope=where,
                        inputs=tuple(inputs[place].number for place in varying),
                        outputs=tuple(result.number for result in results),
                        apply=apply,
                    )
                )
            known.update(zip(equation.outvars, results, strict=True))
        return [look_up(variable) for variable in jaxpr.outvars]


def _name(equation: Any) -> str:
    """The primitive's name, or the function's if the equation calls one of JAX's own."""
    inner = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
    if not isinstance(inner, jax.extend.core.ClosedJaxpr):
        return equation.primitive.name
    source = inner.jaxpr.debug_info
    is_jax_own = jax.__path__[0] in (source.func_filename or "")
    return source.func_name if is_jax_own else equation.primitive.name


def _is_float(like: Any) -> bool:
    return bool(jnp.issubdtype(getattr(like, "dtype", int), jnp.floating))


def _kind(equation: Any, name: str, varying: list[int]) -> Kind:
    if not all(_is_float(each.aval) for each in (*equation.outvars, equation.invars[varying[0]])):
        return Kind.UNUSUAL
    if (name == "mul" and len(varying) == 1) or (name == "div" and varying == [0]):
        return Kind.LINEAR
    return _KINDS.get(name, Kind.UNUSUAL)


def _apply(
    jaxpr: Any, equation: Any, inputs: list[Any], varying: list[int], values: list[jax.Array]
) -> list[jax.Array]:
    """Evaluates a jaxpr of this one equation, which spares us the rules for binding primitives."""
    changed = dict(zip(varying, values, strict=True))
    arguments = {
        variable: changed.get(place, value)
        for place, (variable, value) in enumerate(zip(equation.invars, inputs, strict=True))
        if not isinstance(variable, jax.extend.core.Literal)
    }
    alone = jaxpr.replace(
        constvars=[],
        invars=list(arguments),
        outvars=equation.outvars,
        eqns=[equation],
        debug_info=jaxpr.debug_info._replace(arg_names=None, result_paths=None),
    )
    return jax.core.eval_jaxpr(alone, [], *arguments.values())
