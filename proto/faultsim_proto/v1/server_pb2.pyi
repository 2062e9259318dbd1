from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GetServerInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ServerInfo(_message.Message):
    __slots__ = ("version", "limits", "read_only", "revision")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    version: str
    limits: Limits
    read_only: bool
    revision: int
    def __init__(self, version: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., read_only: _Optional[bool] = ..., revision: _Optional[int] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("model_bytes", "tensor_elements", "fault_rows", "tensor_bytes", "patterns", "matrix_cells", "queued_jobs", "memory_bytes", "proof_seconds")
    MODEL_BYTES_FIELD_NUMBER: _ClassVar[int]
    TENSOR_ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    FAULT_ROWS_FIELD_NUMBER: _ClassVar[int]
    TENSOR_BYTES_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    MATRIX_CELLS_FIELD_NUMBER: _ClassVar[int]
    QUEUED_JOBS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    PROOF_SECONDS_FIELD_NUMBER: _ClassVar[int]
    model_bytes: int
    tensor_elements: int
    fault_rows: int
    tensor_bytes: int
    patterns: int
    matrix_cells: int
    queued_jobs: int
    memory_bytes: int
    proof_seconds: int
    def __init__(self, model_bytes: _Optional[int] = ..., tensor_elements: _Optional[int] = ..., fault_rows: _Optional[int] = ..., tensor_bytes: _Optional[int] = ..., patterns: _Optional[int] = ..., matrix_cells: _Optional[int] = ..., queued_jobs: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., proof_seconds: _Optional[int] = ...) -> None: ...
