"""The attention layers. Their weights and outputs are sites, and so are the projections and the heads."""

import math

from faultsim.graph.builder import require
from faultsim.importers.keras.call import Call, LayerLowering
from faultsim.importers.lowering import layers, movement
from faultsim.importers.lowering.arithmetic import binary, combine, reduce, softmax, unary, where
from faultsim.importers.lowering.values import Value

OPTIONS = ("use_causal_mask", "return_attention_scores")
_HIDDEN = -1e9  # the score of a key that is masked
# The dense layers inside, in Keras's order, each with its folder in a .keras archive.
_PROJECTIONS = {
    "query": "query_dense",
    "key": "key_dense",
    "gate": "gate_dense",
    "value": "value_dense",
    "attention_output": "output_dense",
}


def _multi_head(call: Call) -> list[Value]:
    """Also with grouped queries. Several axes of positions, as in an image, count as one sequence."""
    config = call.config
    query, value, key = _operands(call)
    positions = query.shape[1:-1]
    stated = config.get("attention_axes")
    every = list(range(1, query.rank - 1))
    require(
        stated is None or sorted(axis % query.rank for axis in stated) == every,
        f"it attends along the axes {stated}, and only attention along all of {every} is supported",
    )
    require(not config.get("sliding_window"), "a sliding window is not supported")
    require(query.rank == 3 or not call.options.get("use_causal_mask"), "a causal mask needs a sequence")
    parts = [part for part in _PROJECTIONS if part != "gate" or config.get("use_gate")]
    used = {"kernel": True, "bias": config.get("use_bias", True)}
    roles = {f"{part}/{role}": used[role] for part in parts for role in used}
    weights = call.weights(roles, folders=[_PROJECTIONS[part] for part in parts])

    def by_head(part: str, x: Value) -> Value:
        """[batch, head, position, width]."""
        _, heads, width = weights[f"{part}/kernel"].shape
        out = _projected(movement.reshape(x, (x.shape[0], -1, x.shape[-1])), weights, part, 1)
        out = call.inner_site(movement.reshape(out, (*out.shape[:2], heads, width)), part)
        return movement.swap(out, 1, 2)

    queries = by_head("query", query)
    heads = config.get("num_heads") or config["num_query_heads"]
    require(queries.shape[1] == heads, f"it has {heads} heads, and weights for {queries.shape[1]}")
    keys = layers.for_each_head(by_head("key", key), queries)
    values = layers.for_each_head(by_head("value", value), queries)
    scores = layers.scaled_scores(queries, keys)
    shares = _shares(call, scores, _seen_by_heads(call), blind_is_zero=_blind_head_is_zero(call))
    out = call.inner_site(layers.matmul(shares, values), "heads")
    if "gate" in parts:
        out = binary(out, unary(by_head("gate", query), "sigmoid"), "mul")
    out = movement.reshape(movement.swap(out, 1, 2), (out.shape[0], out.shape[2], -1))
    out = _projected(out, weights, "attention_output", 2)
    out = movement.reshape(out, (out.shape[0], *positions, *weights["attention_output/kernel"].shape[2:]))
    return _results(call, out, movement.reshape(shares, (*shares.shape[:2], *positions, *key.shape[1:-1])))


def _seen_by_heads(call: Call) -> list[Value]:
    """Masks that broadcast to [batch, head, query, key]."""
    of_query, *of_keys = call.masks
    masks = [movement.unsqueeze(mask, [1, 2]) for mask in of_keys if mask]
    if of_query:
        masks.append(movement.unsqueeze(of_query, [1, 3]))
    if stated := call.attention_mask:
        require(stated.rank in (3, 4), "its attention_mask must be [batch, query, key], or have heads too")
        masks.append(stated if stated.rank == 4 else movement.unsqueeze(stated, [1]))
    require(not masks or call.inputs[0].rank == 3, "a mask on several axes of positions is not supported")
    return masks


def _blind_head_is_zero(call: Call) -> bool:
    """Whether a query that sees no key gives 0, and not the mean of the values, as the fused kernels do."""
    fused = not call.config.get("dropout") and not call.options.get("return_attention_scores")
    return call.writer.since(3, 10) and not fused


def _projected(x: Value, weights: dict[str, Value], part: str, input_axes: int) -> Value:
    """A dense layer whose kernel has `input_axes` axes for its input, and the others for its output."""
    kernel = weights[f"{part}/kernel"]
    inputs = math.prod(kernel.shape[:input_axes])
    kernel = movement.transpose(kernel, (*range(input_axes, kernel.rank), *range(input_axes)))
    bias = weights.get(f"{part}/bias")
    return layers.linear(x, movement.reshape(kernel, (-1, inputs)), bias and movement.reshape(bias, [-1]))


def _attention(call: Call) -> list[Value]:
    query, value, key = _operands(call)
    mode = call.config.get("score_mode", "dot")
    require(mode in ("dot", "concat"), f"unknown score_mode {mode!r}")
    weights = call.weights(
        {"scale": call.config.get("use_scale", False), "concat_score_weight": mode == "concat"}
    )
    if mode == "dot":
        scores = layers.affine(layers.matmul(query, movement.swap(key)), weights.get("scale"), None)
    else:
        terms = unary(layers.affine(_pair_sums(query, key), weights.get("scale"), None), "tanh")
        scores = binary(reduce(terms, "sum", [-1], keepdims=False), weights["concat_score_weight"], "mul")
    return _results(call, *_attended(call, scores, value))


def _additive(call: Call) -> list[Value]:
    query, value, key = _operands(call)
    weights = call.weights({"scale": call.config.get("use_scale", True)})
    terms = layers.affine(unary(_pair_sums(query, key), "tanh"), weights.get("scale"), None)
    return _results(call, *_attended(call, reduce(terms, "sum", [-1], keepdims=False), value))


def _pair_sums(query: Value, key: Value) -> Value:
    """[..., query, key, width]."""
    return binary(movement.unsqueeze(query, [-2]), movement.unsqueeze(key, [-3]), "add")


def _operands(call: Call) -> tuple[Value, Value, Value]:
    """The query, the value, and the key, which is the value unless it is given."""
    given = call.inputs
    sequences = all(x.varies and x.rank >= 3 for x in given)
    require(len(given) in (2, 3) and sequences, "it takes sequences: a query, a value and perhaps a key")
    return given[0], given[1], given[-1]


def _attended(call: Call, scores: Value, value: Value) -> tuple[Value, Value]:
    """The weighted sums of the values, and their weights, in a layer with no heads."""
    of_query, of_value, *_ = call.masks
    seen = [movement.unsqueeze(of_value, [-2])] if of_value else []
    shares = _shares(call, scores, seen, blind_is_zero=call.writer.since(3, 16))
    out = layers.matmul(shares, value)
    return binary(out, movement.unsqueeze(of_query, [-1]), "mask") if of_query else out, shares


def _shares(call: Call, scores: Value, masks: list[Value], *, blind_is_zero: bool) -> Value:
    """The softmax of scores [..., query, key] over the keys that all the masks let each query see."""
    # Before TensorFlow 2.10, this was an option of the layer.
    causal = bool(call.options.get("use_causal_mask") or call.config.get("causal"))
    if not masks:
        return layers.attention_weights(scores, None, causal=causal)
    if causal:
        masks = [*masks, layers.causal_mask(scores)]
    seen = combine(masks, "min")
    shares = softmax(where(seen, scores, call.net.plain(_HIDDEN)), -1)
    return binary(shares, seen, "mask") if blind_is_zero else shares


def _results(call: Call, out: Value, shares: Value) -> list[Value]:
    return [out, shares] if call.options.get("return_attention_scores") else [out]


LAYERS: dict[str, LayerLowering] = {
    "AdditiveAttention": _additive,
    "Attention": _attention,
    "GroupedQueryAttention": _multi_head,
    "MultiHeadAttention": _multi_head,
}
