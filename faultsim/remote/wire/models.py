"""A model's description, which holds no weights."""

import string

from faultsim.base import dtypes
from faultsim.graph import Layer, Port
from faultsim.model import ModelInfo, Site
from faultsim.remote.wire.tensors import type_name, type_number
from faultsim_proto.v1 import models_pb2 as pb


def encode_model(model: ModelInfo) -> pb.ModelDescription:
    inputs, outputs = (
        [pb.Port(name=port.name, shape=port.shape, data_type=type_number(port.dtype)) for port in ports]
        for ports in (model.inputs, model.outputs)
    )
    return pb.ModelDescription(
        model=pb.Model(
            id=model.id,
            display_name=model.name,
            format=model.format,
            inputs=inputs,
            outputs=outputs,
            classifier=model.classifier,
            scores=model.scores,
            score_count=model.score_count,
            score_step=model.score_step,
            output_step=model.output_step,
            keyed_outputs=model.keyed_outputs,
        ),
        sites=map(_encode_site, model.sites.values()),
        layers=[pb.Layer(name=layer.name, kind=layer.kind, tensor=layer.tensor) for layer in model.layers],
    )


def decode_model(description: pb.ModelDescription) -> ModelInfo:
    model = description.model
    inputs, outputs = (
        tuple(Port(port.name, tuple(port.shape), type_name(port.data_type)) for port in ports)
        for ports in (model.inputs, model.outputs)
    )
    return ModelInfo(
        id=model.id,
        name=model.display_name,
        format=model.format,
        inputs=inputs,
        outputs=outputs,
        sites={site.name: _decode_site(site) for site in description.sites},
        classifier=model.classifier,
        scores=model.scores,
        score_count=model.score_count,
        score_step=model.score_step if model.HasField("score_step") else None,
        output_step=model.output_step if model.HasField("output_step") else None,
        layers=tuple(Layer(layer.name, layer.kind, layer.tensor) for layer in description.layers),
        keyed_outputs=model.keyed_outputs,
    )


def _encode_site(site: Site) -> pb.Site:
    return pb.Site(
        name=site.name,
        kind=site.kind.upper(),
        role=site.role,
        layer=site.layer,
        shape=site.shape,
        data_type=type_number(dtypes.STORED[site.dtype].name),
        bits=dtypes.bit_width(site.dtype) if dtypes.is_narrow(site.dtype) else 0,
        channel_axis=site.channel_axis,
        bounds=pb.Site.Bounds(low=site.bounds[0], high=site.bounds[1]) if site.bounds else None,
        pre_activation=site.pre_activation,
        sources=site.sources,
        zero=site.zero,
    )


def _decode_site(site: pb.Site) -> Site:
    dtype = type_name(site.data_type)
    return Site(
        name=site.name,
        kind=pb.Site.Kind.Name(site.kind).lower(),
        role=site.role,
        layer=site.layer,
        shape=tuple(site.shape),
        dtype=f"{dtype.rstrip(string.digits)}{site.bits}" if site.bits else dtype,
        channel_axis=site.channel_axis,
        bounds=(site.bounds.low, site.bounds.high) if site.HasField("bounds") else None,
        pre_activation=site.pre_activation if site.HasField("pre_activation") else None,
        sources=tuple(site.sources),
        zero=site.zero,
    )
