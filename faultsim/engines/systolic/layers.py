"""A convolution or a dense layer on the array, with its requantisation: the tables that kernels read."""

from typing import Any

import numpy as np

from faultsim.base.arrays import Array
from faultsim.engines import fixed_point
from faultsim.engines.simd.lanes import VECTOR_BYTES
from faultsim.engines.systolic.kernels import patches
from faultsim.engines.systolic.kernels.layer import multiply
from faultsim.engines.systolic.kernels.records import CHANNEL, GATHERED, LAYER, SLOT, WEIGHT_PARTS, Rounding
from faultsim.engines.systolic.kernels.words import MULTIPLIES_BYTES, QUAD, in_pairs, tile_weights
from faultsim.engines.systolic.tensors import Layout
from faultsim.graph import Graph, Node
from faultsim.hardware.mapping import LayerMapping

_WINOGRAD = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])


class ArrayLayer:
    """`address` is that of its `LAYER` record. With no `requantize`, its output is the sums.

    sums, operations: the most that one column of the array makes, and that one PE does.
    """

    def __init__(self, graph: Graph, mapping: LayerMapping, requantize: Node | None) -> None:
        node = mapping.product.node
        self.mapping = mapping
        self.nodes = (node, requantize) if requantize else (node,)
        self.inputs = node.inputs
        self.output = self.nodes[-1].output
        self.source, self.target = (
            Layout.of(tensor, 0 if node.op == "conv" else len(tensor.shape) - 1)
            for tensor in (graph.tensors[node.inputs[0]], graph.tensors[self.output])
        )
        self._fields = self._whole_sums(graph, requantize) | self._mapped()
        if _suits_patches(graph, node):
            self._fields |= self._by_patches(graph)
        else:
            self._fields["multiply"] = multiply.address
        self.sums: int = self._fields["units"] * mapping.positions
        self.operations: int = self._fields["units"] * self._fields["unit_operations"]
        self._record = np.zeros(1, LAYER)
        for name, value in self._fields.items():
            self._record[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
        self.address = self._record.ctypes.data

    def _whole_sums(self, graph: Graph, requantize: Node | None) -> dict[str, Any]:
        """The fields that the good sums and their requantisation need."""
        mapping = self.mapping
        padding = self.source.bias + mapping.product.input_zero
        weights = graph.param(self.nodes[0], "weight").astype(np.int64)  # less their zero points
        weights = weights.reshape(*weights.shape[:2], -1)
        first_quads, packed = _packed_weights(weights, mapping.groups, self.source.quads)
        reads = np.where(mapping.reads < 0, self.source.positions, mapping.reads)
        sources = np.tile(reads * self.source.quads * VECTOR_BYTES, packed.shape[1] // mapping.taps)
        channels = np.zeros(self.target.quads * QUAD, CHANNEL)
        own = channels[: len(weights)]
        own["unit"] = mapping.units
        own["column"] = mapping.columns
        own["offset"] = -padding * weights.sum(axis=(1, 2))
        fields = {
            "inputs": mapping.channels,
            "outputs": mapping.outputs,
            "depth": mapping.depth,
            "positions": mapping.positions,
            "taps": sources.shape[1],
            "input_vectors": self.source.vectors,
            "input_quads": self.source.quads,
            "sources": np.pad(sources, ((0, GATHERED - 1), (0, 0))),
            "padding": padding,
            "output_quads": self.target.quads,
            "output_vectors": self.target.vectors * (1 if requantize else QUAD),
            "first_quads": first_quads,
            "read_quads": packed.shape[2],
            "weights": packed,
            "channels": channels,
            "rounding": Rounding[requantize.attrs["rounding"] if requantize else "none"],
            "output_bias": self.target.bias,
        }
        if requantize:
            fields |= {key: requantize.attrs[key] for key in ("zero", "low", "high")}
            own["multiplier"] = requantize.attrs["multiplier"]
            own["mantissa"], own["shift"] = fixed_point.split_multiplier(own["multiplier"])
            own["offset"] += graph.param(requantize, "bias").astype(np.int64) if requantize.params else 0
        return fields

    def _by_patches(self, graph: Graph) -> dict[str, Any]:
        """The fields of `multiply_patches`."""
        node = self.nodes[0]
        weights = graph.param(node, "weight").astype(np.int64)
        terms = np.zeros((self.target.quads * QUAD, self.source.quads * QUAD, 4, 4), np.int64)
        terms[: len(weights), : weights.shape[1]] = _WINOGRAD @ weights @ _WINOGRAD.T
        by_quads = terms.reshape(self.target.quads, QUAD, self.source.quads, QUAD, patches.TERMS)
        _, height, width = self.source.shape
        _, rows, columns = self.target.shape
        across = columns + -columns % (2 * patches.PATCHES)
        y = (np.arange(0, rows, 2)[:, None] + np.arange(4) - node.attrs["pads"][0])[:, None, :, None]
        x = (np.arange(0, across, 2)[:, None] + np.arange(4) - node.attrs["pads"][1])[None, :, None, :]
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        position_bytes = self.source.quads * VECTOR_BYTES
        return {
            "multiply": patches.multiply_patches.address,
            "weights": in_pairs(by_quads.transpose(0, 4, 2, 1, 3)),
            "width": columns,
            "windows": np.where(inside, y * width + x, self.source.positions).ravel() * position_bytes,
            "patch_sources": np.arange(patches.PATCHES) * 2 * position_bytes,
        }

    def _mapped(self) -> dict[str, Any]:
        """The fields that say what each PE does."""
        mapping = self.mapping
        unit_outputs = np.full((mapping.units.max() + 1, mapping.hardware.columns), -1, np.int32)
        unit_outputs[mapping.units, mapping.columns] = np.arange(len(mapping.units))
        groups = unit_outputs // mapping.outputs  # -1 stays -1
        kinds = np.unique(groups, axis=1, return_inverse=True)[1].ravel()
        slots = np.zeros(mapping.slots.size, SLOT)
        slots["k"] = mapping.slots.ravel()
        slots["tap"], slots["channel"] = np.divmod(slots["k"], mapping.channels)
        return {
            "units": len(unit_outputs),
            "unit_outputs": unit_outputs,
            "unit_operations": int(mapping.row_operations().max()),
            "column_kinds": np.where(mapping.column_outputs > 0, kinds, -1).astype(np.int32),
            "steps": len(mapping.slots),
            "slots": slots,
            "spread": mapping.spread,
            "stored": np.ascontiguousarray(mapping.weights, np.int16),
            "weight_parts": 1 if mapping.weights.max() <= 127 else WEIGHT_PARTS,
            "byte_shift": mapping.input_shift - self.source.bias,
            "input_zero": mapping.input_zero,
        }


def _suits_patches(graph: Graph, node: Node) -> bool:
    if MULTIPLIES_BYTES or node.op != "conv" or node.attrs["groups"] > 1:
        return False
    weights = graph.param(node, "weight").astype(np.int64)
    shape = graph.tensors[node.output].shape
    if len(shape) != 3 or weights.shape[2:] != (3, 3):
        return False
    if {*node.attrs["strides"], *node.attrs["dilations"]} != {1}:
        return False
    worthwhile = min(weights.shape[:2]) >= 2 * QUAD and shape[2] > patches.PATCHES and shape[1] > 1
    largest_sum = 255 * np.abs(weights).sum(axis=(1, 2, 3)).max()
    return bool(worthwhile and 4 * largest_sum < 2**31 and 9 * np.abs(weights).max() < 2**15)


def _packed_weights(weights: Array, groups: int, input_quads: int) -> tuple[Array, Array]:
    """From [output, input, tap]: each output quad's first input quad, and weights [quad, tap, quad, 4, 4].

    Weights that a zero point has pushed out of int8 are split into parts, which count as further taps.
    """
    outputs, inputs, taps = weights.shape
    channel = np.arange(outputs)
    first_input = channel // (outputs // groups) * inputs
    last_quads = (np.maximum.reduceat(first_input, channel[::QUAD]) + inputs - 1) // QUAD
    width = int((last_quads - first_input[::QUAD] // QUAD).max()) + 1
    first_quads = np.minimum(first_input[::QUAD] // QUAD, input_quads - width)
    parts = [weights.clip(-128, 127)]
    while (weights := weights - parts[-1]).any():
        parts.append(weights.clip(-128, 127))
    spread = np.zeros((len(first_quads) * QUAD, width * QUAD, taps * len(parts)), np.int8)
    reads = (first_input - QUAD * first_quads[channel // QUAD])[:, None] + np.arange(inputs)
    spread[channel[:, None], reads] = np.concatenate(parts, axis=2)
    by_quads = spread.reshape(len(first_quads), QUAD, width, QUAD, -1)
    return first_quads, tile_weights(by_quads.transpose(0, 4, 2, 1, 3))
