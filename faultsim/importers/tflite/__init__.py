"""TFLite files, float and 8-bit. Integer operators follow LiteRT's reference kernels."""

from faultsim.graph import Graph
from faultsim.importers.malformed import refusing
from faultsim.importers.tflite.flatbuffer import parse
from faultsim.importers.tflite.network import lower


def read(data: bytes) -> Graph:
    with refusing("the TFLite file"):
        return lower(parse(data))
