"""Reads a model's operations from the TensorFlow graph that is being traced."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

from tf_freqrobust.backend.graph import Bypass, Graph, Kind, Operation

_NAMES = {
    Kind.LINEAR: """Add AddN AddV2 AvgPool BatchToSpaceND BiasAdd BroadcastTo Cast ConcatV2
        DepthToSpace EnsureShape ExpandDims GatherV2 Identity Mean MirrorPad Neg Pack Pad PadV2
        Reshape ResizeBicubic ResizeBilinear ResizeNearestNeighbor ReverseV2 Roll ScaleAndTranslate
        Slice SpaceToBatchND SpaceToDepth Split SplitV Squeeze StridedSlice Sub Sum Tile Transpose
        Unpack""",
    Kind.NETWORK: """BatchMatMulV2 BatchMatMulV3 Conv2D Conv2DBackpropInput Conv3D
        DepthwiseConv2dNative Einsum FusedBatchNormV3 MatMul""",
    Kind.CONTINUOUS: """Abs ClipByValue DivNoNan Elu Erf Erfc Exp Expm1 LeakyRelu Log Log1p
        LogSoftmax Max Maximum Min Minimum Mul Pow RealDiv Relu Relu6 Rsqrt Selu Sigmoid Softmax
        MaxPool Softplus Softsign Sqrt Square SquaredDifference Tanh""",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_IGNORE_VALUES = {"OnesLike", "Rank", "Shape", "ShapeN", "Size", "ZerosLike"}
_FUNCTION_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}


class ModelGraph(Graph):
    """Calls `call(inputs)`. In eager mode there is no graph to read, and no operation is listed."""

    def __init__(self, model: keras.Layer, call: Callable[[Any], Any], inputs: tf.Tensor) -> None:
        self.operations, self.shapes, self.dtypes, self.output = [], [], [], None
        self._tensors: list[tf.Tensor] = []
        self._numbers: dict[Any, int] = {}
        if tf.executing_eagerly():
            self._returned = call(inputs)
            return
        inputs = tf.identity(inputs)
        self._add_tensor(inputs)
        before = len(inputs.graph.get_operations())
        returned = call(inputs)
        self._returned = tf.identity(returned)
        for op in inputs.graph.get_operations()[before:]:
            self._read(op)
        self.output = self._numbers.get(self._returned.ref())

    def evaluate(
        self, bypasses: Mapping[int, Bypass], differentiated: Sequence[int | None] = ()
    ) -> tuple[Any, list[Any]]:
        values = list(self._tensors)
        for target, bypass in sorted(bypasses.items()):
            readers = values[target].consumers()
            values[target] = bypass.joined(values[bypass.source], values[target])
            _redirect(readers, self._tensors[target], values[target])
        return self._returned if self.output is None else values[self.output], values

    def _add_tensor(self, tensor: tf.Tensor) -> int:
        is_known = tensor.shape.rank and tensor.shape[1:].is_fully_defined()
        self.shapes.append(tuple(tensor.shape) if is_known and tensor.dtype.is_floating else None)
        self.dtypes.append(tensor.dtype.name)
        self._numbers[tensor.ref()] = len(self._tensors)
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def _read(self, op: tf.Operation) -> None:
        places = [at for at, tensor in enumerate(op.inputs) if tensor.ref() in self._numbers]
        if not places or op.type in _IGNORE_VALUES:
            return
        if op.type in _FUNCTION_CALLS:
            for inner in _inline(op):
                self._read(inner)
        elif op.type == "IdentityN":  # How `tf.custom_gradient` marks its results.
            for place in places:
                self._add_operation(op, [place], [place])
        else:
            self._add_operation(op, places, range(len(op.outputs)))

    def _add_operation(self, op: tf.Operation, inputs: list[int], outputs: Sequence[int]) -> None:
        self.operations.append(
            Operation(
                name=op.type,
                kind=_kind(op, inputs),
                scope=op.name.rpartition("/")[0],
                inputs=tuple(self._numbers[op.inputs[place].ref()] for place in inputs),
                outputs=tuple(self._add_tensor(op.outputs[place]) for place in outputs),
                apply=functools.partial(_apply, op, inputs, outputs),
            )
        )


def _kind(op: tf.Operation, varying: list[int]) -> Kind:
    if not all(tensor.dtype.is_floating for tensor in (*op.outputs, op.inputs[varying[0]])):
        return Kind.UNUSUAL
    if (op.type == "Mul" and len(varying) == 1) or (op.type == "RealDiv" and varying == [0]):
        return Kind.LINEAR
    if op.type == "IdentityN" and _is_silu(op.inputs[0].op):
        return Kind.CONTINUOUS
    return _KINDS.get(op.type, Kind.UNUSUAL)


def _is_silu(op: tf.Operation) -> bool:
    """TensorFlow's own SiLU has a custom gradient, which is known to be correct."""
    return op.type == "Mul" and op.inputs[1].op.type == "Sigmoid"


def _apply(
    op: tf.Operation, inputs: list[int], outputs: Sequence[int], values: list[tf.Tensor]
) -> list[tf.Tensor]:
    changed = dict(zip(inputs, values, strict=True))
    copy = _copy(op, [changed.get(place, tensor) for place, tensor in enumerate(op.inputs)])
    return [copy.outputs[place] for place in outputs]


def _copy(op: tf.Operation, inputs: list[tf.Tensor], scope: str = "") -> tf.Operation:
    attributes = {name: value for name, value in op.node_def.attr.items() if name != "_class"}
    types = [tensor.dtype for tensor in op.outputs]
    graph = tf.compat.v1.get_default_graph()
    copy = graph.create_op(op.type, inputs, types, name=scope + op.name, attrs=attributes)
    for new, old in zip(copy.outputs, op.outputs, strict=True):
        new.set_shape(old.shape)
    return copy


def _inline(call: tf.Operation) -> list[tf.Operation]:
    """Puts a function's operations in place of its call, so that a SavedModel can be read too."""
    definition = call.graph._get_function(call.get_attr("f").name).cached_definition
    body = function_def_to_graph(definition, input_shapes=[each.shape for each in call.inputs])
    values = {inner.ref(): outer for inner, outer in zip(body.inputs, call.inputs, strict=True)}
    copies = []
    for op in _ancestors(body.outputs, known=values):
        inputs = [values[tensor.ref()] for tensor in op.inputs]
        copies.append(_copy(op, inputs, scope=f"{call.name}_inlined/"))
        values.update(zip((each.ref() for each in op.outputs), copies[-1].outputs, strict=True))
    for outer, inner in zip(call.outputs, body.outputs, strict=True):
        values[inner.ref()].set_shape(outer.shape)
        _redirect(outer.consumers(), outer, values[inner.ref()])
    return copies


def _ancestors(tensors: Sequence[tf.Tensor], known: Mapping[Any, Any]) -> list[tf.Operation]:
    """The operations that make these tensors from the `known` ones, in their graph's order."""
    needed = {tensor.op for tensor in tensors if tensor.ref() not in known}
    everything = tensors[0].graph.get_operations()
    for op in reversed(everything):
        if op in needed:
            needed.update(tensor.op for tensor in op.inputs if tensor.ref() not in known)
    return [op for op in everything if op in needed]


def _redirect(readers: Sequence[tf.Operation], old: tf.Tensor, new: tf.Tensor) -> None:
    for reader in readers:
        for place, tensor in enumerate(list(reader.inputs)):
            if tensor is old:
                reader._update_input(place, new)
