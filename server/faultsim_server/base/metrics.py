"""The Prometheus metrics. The library adds the process's own, such as its memory and CPU time."""

from prometheus_client import Counter, Gauge, Histogram

CALLS = Counter("faultsim_calls", "Calls that have ended", ["method", "code"])
CALL_SECONDS = Histogram("faultsim_call_seconds", "How long calls took", ["method"])
CALLS_IN_PROGRESS = Gauge("faultsim_calls_in_progress", "Calls that have not ended", ["lane"])
STALLED_CALLS = Counter("faultsim_stalled_calls", "Calls that were cut off for a stalled client")
DAMAGE = Counter("faultsim_damage", "Times that a stored file or record failed its check")
RESERVED_BYTES = Gauge("faultsim_reserved_bytes", "The working memory that calls have reserved")
CACHE_BYTES = Gauge("faultsim_cache_bytes", "The memory that a cache accounts for", ["cache"])
MODEL_LOADS = Counter("faultsim_model_loads", "Models that were loaded into the cache")
PAIRS = Counter("faultsim_pairs", "Pairs of a pattern and a fault in the matrices that were found")
SHARDS = Counter("faultsim_shards", "Campaign shards that were simulated and saved")
EARLY_SHARDS = Counter("faultsim_early_shards", "Campaign shards that were simulated during the upload")
VERDICTS = Counter("faultsim_verdicts", "Verdicts on devices that were kept", ["verdict"])
JOBS_QUEUED = Gauge("faultsim_jobs_queued", "Jobs that wait for their turn")
JOBS_RUNNING = Gauge("faultsim_jobs_running", "Jobs that are running")
JOBS_ENDED = Counter("faultsim_jobs_ended", "Jobs that have ended", ["state"])
