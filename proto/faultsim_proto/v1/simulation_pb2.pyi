from faultsim_proto.v1 import common_pb2 as _common_pb2
from faultsim_proto.v1 import faults_pb2 as _faults_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TensorBlock(_message.Message):
    __slots__ = ("tensors", "more_data")
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    MORE_DATA_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[_common_pb2.Tensor]
    more_data: bytes
    def __init__(self, tensors: _Optional[_Iterable[_Union[_common_pb2.Tensor, _Mapping]]] = ..., more_data: _Optional[bytes] = ...) -> None: ...

class Clip(_message.Message):
    __slots__ = ("tensor", "low", "high")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    tensor: str
    low: float
    high: float
    def __init__(self, tensor: _Optional[str] = ..., low: _Optional[float] = ..., high: _Optional[float] = ...) -> None: ...

class DetectRequest(_message.Message):
    __slots__ = ("model", "patterns", "faults", "observation", "drop", "clips", "more_data")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    DROP_FIELD_NUMBER: _ClassVar[int]
    CLIPS_FIELD_NUMBER: _ClassVar[int]
    MORE_DATA_FIELD_NUMBER: _ClassVar[int]
    model: str
    patterns: _common_pb2.Tensor
    faults: _faults_pb2.Faults
    observation: _common_pb2.Observation
    drop: int
    clips: _containers.RepeatedCompositeFieldContainer[Clip]
    more_data: bytes
    def __init__(self, model: _Optional[str] = ..., patterns: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., faults: _Optional[_Union[_faults_pb2.Faults, _Mapping]] = ..., observation: _Optional[_Union[_common_pb2.Observation, _Mapping]] = ..., drop: _Optional[int] = ..., clips: _Optional[_Iterable[_Union[Clip, _Mapping]]] = ..., more_data: _Optional[bytes] = ...) -> None: ...

class DetectResponse(_message.Message):
    __slots__ = ("shard", "progress")
    SHARD_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    shard: _common_pb2.MatrixShard
    progress: _common_pb2.Progress
    def __init__(self, shard: _Optional[_Union[_common_pb2.MatrixShard, _Mapping]] = ..., progress: _Optional[_Union[_common_pb2.Progress, _Mapping]] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("model", "variant", "patterns", "scores", "arithmetic", "clips", "more_data")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    ARITHMETIC_FIELD_NUMBER: _ClassVar[int]
    CLIPS_FIELD_NUMBER: _ClassVar[int]
    MORE_DATA_FIELD_NUMBER: _ClassVar[int]
    model: str
    variant: str
    patterns: _common_pb2.Tensor
    scores: bool
    arithmetic: str
    clips: _containers.RepeatedCompositeFieldContainer[Clip]
    more_data: bytes
    def __init__(self, model: _Optional[str] = ..., variant: _Optional[str] = ..., patterns: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., scores: _Optional[bool] = ..., arithmetic: _Optional[str] = ..., clips: _Optional[_Iterable[_Union[Clip, _Mapping]]] = ..., more_data: _Optional[bytes] = ...) -> None: ...

class RunFaultsRequest(_message.Message):
    __slots__ = ("model", "patterns", "faults", "scores", "paired", "clips", "more_data")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    PAIRED_FIELD_NUMBER: _ClassVar[int]
    CLIPS_FIELD_NUMBER: _ClassVar[int]
    MORE_DATA_FIELD_NUMBER: _ClassVar[int]
    model: str
    patterns: _common_pb2.Tensor
    faults: _faults_pb2.Faults
    scores: bool
    paired: bool
    clips: _containers.RepeatedCompositeFieldContainer[Clip]
    more_data: bytes
    def __init__(self, model: _Optional[str] = ..., patterns: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., faults: _Optional[_Union[_faults_pb2.Faults, _Mapping]] = ..., scores: _Optional[bool] = ..., paired: _Optional[bool] = ..., clips: _Optional[_Iterable[_Union[Clip, _Mapping]]] = ..., more_data: _Optional[bytes] = ...) -> None: ...

class ReadActivationsRequest(_message.Message):
    __slots__ = ("model", "patterns", "tensors", "clips", "more_data")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    CLIPS_FIELD_NUMBER: _ClassVar[int]
    MORE_DATA_FIELD_NUMBER: _ClassVar[int]
    model: str
    patterns: _common_pb2.Tensor
    tensors: _containers.RepeatedScalarFieldContainer[str]
    clips: _containers.RepeatedCompositeFieldContainer[Clip]
    more_data: bytes
    def __init__(self, model: _Optional[str] = ..., patterns: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., tensors: _Optional[_Iterable[str]] = ..., clips: _Optional[_Iterable[_Union[Clip, _Mapping]]] = ..., more_data: _Optional[bytes] = ...) -> None: ...

class LinearizeRequest(_message.Message):
    __slots__ = ("model", "patterns", "faults", "tensors", "leak", "release", "by", "clips", "more_data")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    LEAK_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    CLIPS_FIELD_NUMBER: _ClassVar[int]
    MORE_DATA_FIELD_NUMBER: _ClassVar[int]
    model: str
    patterns: _common_pb2.Tensor
    faults: _faults_pb2.Faults
    tensors: _containers.RepeatedScalarFieldContainer[str]
    leak: float
    release: _containers.RepeatedScalarFieldContainer[str]
    by: _containers.RepeatedScalarFieldContainer[str]
    clips: _containers.RepeatedCompositeFieldContainer[Clip]
    more_data: bytes
    def __init__(self, model: _Optional[str] = ..., patterns: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., faults: _Optional[_Union[_faults_pb2.Faults, _Mapping]] = ..., tensors: _Optional[_Iterable[str]] = ..., leak: _Optional[float] = ..., release: _Optional[_Iterable[str]] = ..., by: _Optional[_Iterable[str]] = ..., clips: _Optional[_Iterable[_Union[Clip, _Mapping]]] = ..., more_data: _Optional[bytes] = ...) -> None: ...

class LinearizeResponse(_message.Message):
    __slots__ = ("tensors", "tape", "more_data")
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    TAPE_FIELD_NUMBER: _ClassVar[int]
    MORE_DATA_FIELD_NUMBER: _ClassVar[int]
    tensors: _containers.RepeatedCompositeFieldContainer[_common_pb2.Tensor]
    tape: str
    more_data: bytes
    def __init__(self, tensors: _Optional[_Iterable[_Union[_common_pb2.Tensor, _Mapping]]] = ..., tape: _Optional[str] = ..., more_data: _Optional[bytes] = ...) -> None: ...

class PullbackRequest(_message.Message):
    __slots__ = ("tape", "forward", "weights", "more_data")
    TAPE_FIELD_NUMBER: _ClassVar[int]
    FORWARD_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    MORE_DATA_FIELD_NUMBER: _ClassVar[int]
    tape: str
    forward: LinearizeRequest
    weights: _containers.RepeatedCompositeFieldContainer[_common_pb2.Tensor]
    more_data: bytes
    def __init__(self, tape: _Optional[str] = ..., forward: _Optional[_Union[LinearizeRequest, _Mapping]] = ..., weights: _Optional[_Iterable[_Union[_common_pb2.Tensor, _Mapping]]] = ..., more_data: _Optional[bytes] = ...) -> None: ...

class ProveRequest(_message.Message):
    __slots__ = ("model", "low", "high", "faults", "observation", "time_limit", "stop_after", "clips", "more_data")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_FIELD_NUMBER: _ClassVar[int]
    STOP_AFTER_FIELD_NUMBER: _ClassVar[int]
    CLIPS_FIELD_NUMBER: _ClassVar[int]
    MORE_DATA_FIELD_NUMBER: _ClassVar[int]
    model: str
    low: _common_pb2.Tensor
    high: _common_pb2.Tensor
    faults: _faults_pb2.Faults
    observation: _common_pb2.Observation
    time_limit: float
    stop_after: float
    clips: _containers.RepeatedCompositeFieldContainer[Clip]
    more_data: bytes
    def __init__(self, model: _Optional[str] = ..., low: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., high: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., faults: _Optional[_Union[_faults_pb2.Faults, _Mapping]] = ..., observation: _Optional[_Union[_common_pb2.Observation, _Mapping]] = ..., time_limit: _Optional[float] = ..., stop_after: _Optional[float] = ..., clips: _Optional[_Iterable[_Union[Clip, _Mapping]]] = ..., more_data: _Optional[bytes] = ...) -> None: ...

class ProveResponse(_message.Message):
    __slots__ = ("reasons", "progress", "unused", "undetected", "cut_short")
    class ReasonsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: str
        def __init__(self, key: _Optional[int] = ..., value: _Optional[str] = ...) -> None: ...
    class UnusedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: str
        def __init__(self, key: _Optional[int] = ..., value: _Optional[str] = ...) -> None: ...
    class UndetectedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: str
        def __init__(self, key: _Optional[int] = ..., value: _Optional[str] = ...) -> None: ...
    REASONS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    UNUSED_FIELD_NUMBER: _ClassVar[int]
    UNDETECTED_FIELD_NUMBER: _ClassVar[int]
    CUT_SHORT_FIELD_NUMBER: _ClassVar[int]
    reasons: _containers.ScalarMap[int, str]
    progress: _common_pb2.Progress
    unused: _containers.ScalarMap[int, str]
    undetected: _containers.ScalarMap[int, str]
    cut_short: bool
    def __init__(self, reasons: _Optional[_Mapping[int, str]] = ..., progress: _Optional[_Union[_common_pb2.Progress, _Mapping]] = ..., unused: _Optional[_Mapping[int, str]] = ..., undetected: _Optional[_Mapping[int, str]] = ..., cut_short: _Optional[bool] = ...) -> None: ...
