import datetime

from faultsim_proto.v1 import common_pb2 as _common_pb2
from faultsim_proto.v1 import faults_pb2 as _faults_pb2
from faultsim_proto.v1 import pattern_sets_pb2 as _pattern_sets_pb2
from google.protobuf import empty_pb2 as _empty_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Campaign(_message.Message):
    __slots__ = ("observation", "drop")
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    DROP_FIELD_NUMBER: _ClassVar[int]
    observation: _common_pb2.Observation
    drop: int
    def __init__(self, observation: _Optional[_Union[_common_pb2.Observation, _Mapping]] = ..., drop: _Optional[int] = ...) -> None: ...

class AtpgRun(_message.Message):
    __slots__ = ("observation", "input_range", "input_levels", "method", "effort", "count", "compaction", "repair", "detections", "max_patterns", "max_bytes", "min_coverage", "min_fault_coverage", "min_network_coverage", "sample_of", "time_limit", "arithmetic", "stay_in_range", "criteria", "compare", "seed", "multiple", "start_conditions", "confidence", "proof_time", "input_space", "include_code", "inference_time", "cpu_share", "max_test_time", "dangerous_first", "danger_tolerance", "brink", "preset", "whole_list")
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    INPUT_RANGE_FIELD_NUMBER: _ClassVar[int]
    INPUT_LEVELS_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    EFFORT_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    COMPACTION_FIELD_NUMBER: _ClassVar[int]
    REPAIR_FIELD_NUMBER: _ClassVar[int]
    DETECTIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_PATTERNS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    MIN_COVERAGE_FIELD_NUMBER: _ClassVar[int]
    MIN_FAULT_COVERAGE_FIELD_NUMBER: _ClassVar[int]
    MIN_NETWORK_COVERAGE_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_OF_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_FIELD_NUMBER: _ClassVar[int]
    ARITHMETIC_FIELD_NUMBER: _ClassVar[int]
    STAY_IN_RANGE_FIELD_NUMBER: _ClassVar[int]
    CRITERIA_FIELD_NUMBER: _ClassVar[int]
    COMPARE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    MULTIPLE_FIELD_NUMBER: _ClassVar[int]
    START_CONDITIONS_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    PROOF_TIME_FIELD_NUMBER: _ClassVar[int]
    INPUT_SPACE_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_CODE_FIELD_NUMBER: _ClassVar[int]
    INFERENCE_TIME_FIELD_NUMBER: _ClassVar[int]
    CPU_SHARE_FIELD_NUMBER: _ClassVar[int]
    MAX_TEST_TIME_FIELD_NUMBER: _ClassVar[int]
    DANGEROUS_FIRST_FIELD_NUMBER: _ClassVar[int]
    DANGER_TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    BRINK_FIELD_NUMBER: _ClassVar[int]
    PRESET_FIELD_NUMBER: _ClassVar[int]
    WHOLE_LIST_FIELD_NUMBER: _ClassVar[int]
    observation: _common_pb2.Observation
    input_range: _containers.RepeatedScalarFieldContainer[float]
    input_levels: int
    method: str
    effort: float
    count: int
    compaction: str
    repair: bool
    detections: int
    max_patterns: int
    max_bytes: int
    min_coverage: float
    min_fault_coverage: float
    min_network_coverage: float
    sample_of: int
    time_limit: float
    arithmetic: str
    stay_in_range: bool
    criteria: _pattern_sets_pb2.Criteria
    compare: bool
    seed: int
    multiple: float
    start_conditions: _pattern_sets_pb2.TestConditions
    confidence: float
    proof_time: float
    input_space: _common_pb2.InputSpace
    include_code: bool
    inference_time: float
    cpu_share: float
    max_test_time: float
    dangerous_first: bool
    danger_tolerance: float
    brink: bool
    preset: _containers.RepeatedScalarFieldContainer[str]
    whole_list: bool
    def __init__(self, observation: _Optional[_Union[_common_pb2.Observation, _Mapping]] = ..., input_range: _Optional[_Iterable[float]] = ..., input_levels: _Optional[int] = ..., method: _Optional[str] = ..., effort: _Optional[float] = ..., count: _Optional[int] = ..., compaction: _Optional[str] = ..., repair: _Optional[bool] = ..., detections: _Optional[int] = ..., max_patterns: _Optional[int] = ..., max_bytes: _Optional[int] = ..., min_coverage: _Optional[float] = ..., min_fault_coverage: _Optional[float] = ..., min_network_coverage: _Optional[float] = ..., sample_of: _Optional[int] = ..., time_limit: _Optional[float] = ..., arithmetic: _Optional[str] = ..., stay_in_range: _Optional[bool] = ..., criteria: _Optional[_Union[_pattern_sets_pb2.Criteria, _Mapping]] = ..., compare: _Optional[bool] = ..., seed: _Optional[int] = ..., multiple: _Optional[float] = ..., start_conditions: _Optional[_Union[_pattern_sets_pb2.TestConditions, _Mapping]] = ..., confidence: _Optional[float] = ..., proof_time: _Optional[float] = ..., input_space: _Optional[_Union[_common_pb2.InputSpace, _Mapping]] = ..., include_code: _Optional[bool] = ..., inference_time: _Optional[float] = ..., cpu_share: _Optional[float] = ..., max_test_time: _Optional[float] = ..., dangerous_first: _Optional[bool] = ..., danger_tolerance: _Optional[float] = ..., brink: _Optional[bool] = ..., preset: _Optional[_Iterable[str]] = ..., whole_list: _Optional[bool] = ...) -> None: ...

class ProgramRun(_message.Message):
    __slots__ = ("preset", "max_cycles", "effort", "time_limit", "whole_list", "min_coverage", "min_fault_coverage", "min_network_coverage", "proof_time", "seed", "fault_type")
    PRESET_FIELD_NUMBER: _ClassVar[int]
    MAX_CYCLES_FIELD_NUMBER: _ClassVar[int]
    EFFORT_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_FIELD_NUMBER: _ClassVar[int]
    WHOLE_LIST_FIELD_NUMBER: _ClassVar[int]
    MIN_COVERAGE_FIELD_NUMBER: _ClassVar[int]
    MIN_FAULT_COVERAGE_FIELD_NUMBER: _ClassVar[int]
    MIN_NETWORK_COVERAGE_FIELD_NUMBER: _ClassVar[int]
    PROOF_TIME_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    FAULT_TYPE_FIELD_NUMBER: _ClassVar[int]
    preset: _containers.RepeatedScalarFieldContainer[str]
    max_cycles: int
    effort: float
    time_limit: float
    whole_list: bool
    min_coverage: float
    min_fault_coverage: float
    min_network_coverage: float
    proof_time: float
    seed: int
    fault_type: str
    def __init__(self, preset: _Optional[_Iterable[str]] = ..., max_cycles: _Optional[int] = ..., effort: _Optional[float] = ..., time_limit: _Optional[float] = ..., whole_list: _Optional[bool] = ..., min_coverage: _Optional[float] = ..., min_fault_coverage: _Optional[float] = ..., min_network_coverage: _Optional[float] = ..., proof_time: _Optional[float] = ..., seed: _Optional[int] = ..., fault_type: _Optional[str] = ...) -> None: ...

class VulnerabilityRun(_message.Message):
    __slots__ = ("error_rates", "trials", "preset", "layers", "bits", "effects", "high", "values", "transient", "clip", "clip_layers", "boxes", "label_of", "tolerance", "margin", "confidence", "each", "effort", "seed", "sample_of")
    class Boxes(_message.Message):
        __slots__ = ("score", "overlap", "scoring", "corners")
        SCORE_FIELD_NUMBER: _ClassVar[int]
        OVERLAP_FIELD_NUMBER: _ClassVar[int]
        SCORING_FIELD_NUMBER: _ClassVar[int]
        CORNERS_FIELD_NUMBER: _ClassVar[int]
        score: float
        overlap: float
        scoring: str
        corners: bool
        def __init__(self, score: _Optional[float] = ..., overlap: _Optional[float] = ..., scoring: _Optional[str] = ..., corners: _Optional[bool] = ...) -> None: ...
    ERROR_RATES_FIELD_NUMBER: _ClassVar[int]
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    PRESET_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    BITS_FIELD_NUMBER: _ClassVar[int]
    EFFECTS_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    TRANSIENT_FIELD_NUMBER: _ClassVar[int]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    CLIP_LAYERS_FIELD_NUMBER: _ClassVar[int]
    BOXES_FIELD_NUMBER: _ClassVar[int]
    LABEL_OF_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    MARGIN_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    EACH_FIELD_NUMBER: _ClassVar[int]
    EFFORT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_OF_FIELD_NUMBER: _ClassVar[int]
    error_rates: _containers.RepeatedScalarFieldContainer[float]
    trials: int
    preset: _containers.RepeatedScalarFieldContainer[str]
    layers: _containers.RepeatedScalarFieldContainer[str]
    bits: _containers.RepeatedScalarFieldContainer[int]
    effects: _containers.RepeatedScalarFieldContainer[str]
    high: float
    values: _containers.RepeatedScalarFieldContainer[float]
    transient: bool
    clip: bool
    clip_layers: _containers.RepeatedScalarFieldContainer[str]
    boxes: VulnerabilityRun.Boxes
    label_of: str
    tolerance: float
    margin: float
    confidence: float
    each: bool
    effort: float
    seed: int
    sample_of: int
    def __init__(self, error_rates: _Optional[_Iterable[float]] = ..., trials: _Optional[int] = ..., preset: _Optional[_Iterable[str]] = ..., layers: _Optional[_Iterable[str]] = ..., bits: _Optional[_Iterable[int]] = ..., effects: _Optional[_Iterable[str]] = ..., high: _Optional[float] = ..., values: _Optional[_Iterable[float]] = ..., transient: _Optional[bool] = ..., clip: _Optional[bool] = ..., clip_layers: _Optional[_Iterable[str]] = ..., boxes: _Optional[_Union[VulnerabilityRun.Boxes, _Mapping]] = ..., label_of: _Optional[str] = ..., tolerance: _Optional[float] = ..., margin: _Optional[float] = ..., confidence: _Optional[float] = ..., each: _Optional[bool] = ..., effort: _Optional[float] = ..., seed: _Optional[int] = ..., sample_of: _Optional[int] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "request_id", "model", "display_name", "fault_list", "campaign", "atpg_run", "program_run", "vulnerability_run", "pattern_count", "fault_count", "state", "progress", "saved_shards", "error_reason", "error_message", "pattern_set", "create_time", "end_time", "input_digest", "attempts", "deployment", "files")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[Job.State]
        QUEUED: _ClassVar[Job.State]
        RUNNING: _ClassVar[Job.State]
        SUCCEEDED: _ClassVar[Job.State]
        FAILED: _ClassVar[Job.State]
        CANCELLED: _ClassVar[Job.State]
    STATE_UNSPECIFIED: Job.State
    QUEUED: Job.State
    RUNNING: Job.State
    SUCCEEDED: Job.State
    FAILED: Job.State
    CANCELLED: Job.State
    ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DISPLAY_NAME_FIELD_NUMBER: _ClassVar[int]
    FAULT_LIST_FIELD_NUMBER: _ClassVar[int]
    CAMPAIGN_FIELD_NUMBER: _ClassVar[int]
    ATPG_RUN_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_RUN_FIELD_NUMBER: _ClassVar[int]
    VULNERABILITY_RUN_FIELD_NUMBER: _ClassVar[int]
    PATTERN_COUNT_FIELD_NUMBER: _ClassVar[int]
    FAULT_COUNT_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SAVED_SHARDS_FIELD_NUMBER: _ClassVar[int]
    ERROR_REASON_FIELD_NUMBER: _ClassVar[int]
    ERROR_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PATTERN_SET_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    INPUT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    DEPLOYMENT_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    id: str
    request_id: str
    model: str
    display_name: str
    fault_list: str
    campaign: Campaign
    atpg_run: AtpgRun
    program_run: ProgramRun
    vulnerability_run: VulnerabilityRun
    pattern_count: int
    fault_count: int
    state: Job.State
    progress: _common_pb2.Progress
    saved_shards: int
    error_reason: _common_pb2.Reason
    error_message: str
    pattern_set: str
    create_time: _timestamp_pb2.Timestamp
    end_time: _timestamp_pb2.Timestamp
    input_digest: str
    attempts: int
    deployment: str
    files: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., request_id: _Optional[str] = ..., model: _Optional[str] = ..., display_name: _Optional[str] = ..., fault_list: _Optional[str] = ..., campaign: _Optional[_Union[Campaign, _Mapping]] = ..., atpg_run: _Optional[_Union[AtpgRun, _Mapping]] = ..., program_run: _Optional[_Union[ProgramRun, _Mapping]] = ..., vulnerability_run: _Optional[_Union[VulnerabilityRun, _Mapping]] = ..., pattern_count: _Optional[int] = ..., fault_count: _Optional[int] = ..., state: _Optional[_Union[Job.State, str]] = ..., progress: _Optional[_Union[_common_pb2.Progress, _Mapping]] = ..., saved_shards: _Optional[int] = ..., error_reason: _Optional[_Union[_common_pb2.Reason, str]] = ..., error_message: _Optional[str] = ..., pattern_set: _Optional[str] = ..., create_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., end_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., input_digest: _Optional[str] = ..., attempts: _Optional[int] = ..., deployment: _Optional[str] = ..., files: _Optional[_Iterable[str]] = ...) -> None: ...

class SubmitJobRequest(_message.Message):
    __slots__ = ("request_id", "model", "display_name", "patterns", "faults", "campaign", "atpg_run", "program_run", "vulnerability_run", "hardware", "fault_file", "labels", "clip_patterns", "start", "holdout", "strata", "stratum_sizes", "more_data")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DISPLAY_NAME_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    CAMPAIGN_FIELD_NUMBER: _ClassVar[int]
    ATPG_RUN_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_RUN_FIELD_NUMBER: _ClassVar[int]
    VULNERABILITY_RUN_FIELD_NUMBER: _ClassVar[int]
    HARDWARE_FIELD_NUMBER: _ClassVar[int]
    FAULT_FILE_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CLIP_PATTERNS_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    HOLDOUT_FIELD_NUMBER: _ClassVar[int]
    STRATA_FIELD_NUMBER: _ClassVar[int]
    STRATUM_SIZES_FIELD_NUMBER: _ClassVar[int]
    MORE_DATA_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    model: str
    display_name: str
    patterns: _common_pb2.Tensor
    faults: _faults_pb2.Faults
    campaign: Campaign
    atpg_run: AtpgRun
    program_run: ProgramRun
    vulnerability_run: VulnerabilityRun
    hardware: _common_pb2.Tensor
    fault_file: _common_pb2.Tensor
    labels: _common_pb2.Tensor
    clip_patterns: _common_pb2.Tensor
    start: _common_pb2.Tensor
    holdout: _faults_pb2.Faults
    strata: _common_pb2.Tensor
    stratum_sizes: _common_pb2.Tensor
    more_data: bytes
    def __init__(self, request_id: _Optional[str] = ..., model: _Optional[str] = ..., display_name: _Optional[str] = ..., patterns: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., faults: _Optional[_Union[_faults_pb2.Faults, _Mapping]] = ..., campaign: _Optional[_Union[Campaign, _Mapping]] = ..., atpg_run: _Optional[_Union[AtpgRun, _Mapping]] = ..., program_run: _Optional[_Union[ProgramRun, _Mapping]] = ..., vulnerability_run: _Optional[_Union[VulnerabilityRun, _Mapping]] = ..., hardware: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., fault_file: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., labels: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., clip_patterns: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., start: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., holdout: _Optional[_Union[_faults_pb2.Faults, _Mapping]] = ..., strata: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., stratum_sizes: _Optional[_Union[_common_pb2.Tensor, _Mapping]] = ..., more_data: _Optional[bytes] = ...) -> None: ...

class GetJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "model")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    model: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., model: _Optional[str] = ...) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ("jobs", "next_page_token")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    next_page_token: str
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class CancelJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class FetchJobMatrixRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class FetchJobFileRequest(_message.Message):
    __slots__ = ("id", "name")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class DeleteJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...
