"""The tables as they are today. A test checks that the migrations arrive at exactly these."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    false,
    text,
)

REVISION = "0017"

metadata = MetaData()
_LIVE = text("ended_at IS NULL")
_RANGES = text("size > 1")
_REPEATS = text("number > 1")

# Times are seconds since 1970. Columns whose names end in _json hold what `model.codec` writes.

queues = Table(
    "queues",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("paused", Boolean, nullable=False),
    Column("deleted", Boolean, nullable=False),
    Column("default_time_s", Double),
    Column("max_time_s", Double),
    Column("idle_limit_s", Double),
    Column("image", Text),
    Column("max_gpus", Integer),
    Column("max_gpus_per_user", Integer),
    Column("former_names_json", Text, nullable=False, server_default="[]"),
    Column("preempt", Text),
    Column("short_time_s", Double),
    Column("users_json", Text, nullable=False, server_default="[]"),
    Column("projects_json", Text, nullable=False, server_default="[]"),
)

projects = Table(
    "projects",
    metadata,
    Column("name", Text, primary_key=True),
    Column("project_json", Text, nullable=False),
)

reservations = Table(
    "reservations",
    metadata,
    Column("name", Text, primary_key=True),
    Column("reservation_json", Text, nullable=False),
)

hosts = Table(
    "hosts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("host_json", Text, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("machine_json", Text, nullable=False),
    Column("draining", Boolean, nullable=False),
    Column("drained_gpus_json", Text, nullable=False),
    Column("last_seen_at", Double, nullable=False),
    Column("quarantine_json", Text, nullable=False, server_default="{}"),
    Column("kept_queues_json", Text, nullable=False, server_default="{}"),
    Column("owner", Text),
    Column("forgotten", Boolean, nullable=False, server_default=false()),
    Column("drain_reasons_json", Text, nullable=False, server_default="{}"),
)

environments = Table(
    "environments",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("variables_json", Text, nullable=False),
)

submissions = Table(
    "submissions",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("size", Integer, nullable=False),
    Column("key", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("submitted_at", Double, nullable=False),
    Column("spec_json", Text, nullable=False),
    Column("environment_digest", Text, ForeignKey("environments.digest"), nullable=False),
    Column("words", Text),  # its name and command in lower case, to search by
    Index("one_submission_per_key", "key", unique=True),
)

# Each `--after`, so that a retry can find the jobs that failed with their parent. A parent that was
# a range may have been split since, and an `update` may have dropped one.
dependencies = Table(
    "dependencies",
    metadata,
    Column("parent_id", Integer, ForeignKey("jobs.id"), primary_key=True),
    Column("submission_id", Integer, ForeignKey("submissions.id"), primary_key=True),
)

# A row is one job, or a range of `size` jobs that are alike.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("submission_id", Integer, ForeignKey("submissions.id"), nullable=False),
    Column("queue_id", Integer, ForeignKey("queues.id"), nullable=False),
    Column("priority", Integer, nullable=False),
    Column("rank", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("array_index", BigInteger),
    Column("attempt_id", Text),
    Column("attempts", Integer, nullable=False),
    Column("offers", Integer, nullable=False),
    Column("retries_used", Integer, nullable=False),
    Column("requeues_used", Integer, nullable=False),
    Column("cancel_requested", Boolean, nullable=False),
    Column("reason_json", Text),
    Column("ended_at", Double),
    Column("request_json", Text),  # null while it is the spec's
    Column("queued_at", Double),
    Column("outgrew_guess", Boolean, nullable=False, server_default=false()),
    Column("last_worker", Text),
    Column("cost", Double),
    Column("parameters_json", Text),
    Column("size", Integer, nullable=False, server_default="1"),
    Column("index_step", BigInteger, nullable=False, server_default="1"),
    Column("overrides_json", Text),
    Column("defaults_json", Text),
    Column("words", Text),  # those that its own values or a new name add to its submission's
    Column("revision", Integer, nullable=False, server_default="0"),
    Column("continues_used", Integer, nullable=False, server_default="0"),
    Column("yielded_json", Text),
    Column("pledged_to", Text),
    CheckConstraint(
        "state IN ('queued', 'held') AND attempt_id IS NULL AND ended_at IS NULL"
        " OR state IN ('starting', 'running', 'paused', 'stopping')"
        " AND attempt_id IS NOT NULL AND ended_at IS NULL"
        " OR state IN ('succeeded', 'failed', 'cancelled') AND ended_at IS NOT NULL",
        name="state_is_valid",
    ),
    CheckConstraint(
        "(reason_json IS NOT NULL) = (state IN ('failed', 'cancelled'))", name="failure_has_reason"
    ),
    CheckConstraint("size = 1 OR size > 1 AND offers = 0", name="range_was_never_offered"),
    Index("job_ranges", "id", "size", sqlite_where=_RANGES),
    Index("jobs_by_submission", "submission_id"),
    Index("unfinished_jobs", "id", sqlite_where=_LIVE),
)

# An attempt, with its placement of rank 0.
attempts = Table(
    "attempts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("job_id", Integer, ForeignKey("jobs.id"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("worker", Text, ForeignKey("workers.name"), nullable=False),
    Column("gpu_uuids_json", Text, nullable=False),
    Column("gpu_indices_json", Text, nullable=False),
    Column("assigned_at", Double, nullable=False),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("pid", Integer),
    Column("enforcement", Text),
    Column("outcome_json", Text),
    Column("usage_json", Text, nullable=False),
    Column("vram_bytes", BigInteger),
    Column("card_bytes", BigInteger),
    Column("pool_id", Integer),
    Column("hourly_cost", Double),
    Column("millicpus", BigInteger, nullable=False, server_default="0"),
    Column("memory_bytes", BigInteger, nullable=False, server_default="0"),
    Column("stop_json", Text),
    Column("other_placements_json", Text),
    Column("timeline_json", Text),
    Column("seen_at", Double),
    Column("pause_json", Text),
    Column("pause_orders", Integer, nullable=False, server_default="0"),
    Column("pauses_json", Text),
    Column("paused_from_s", Double),
    Column("short_s", Double),
    Column("gang_json", Text),
    Column("is_released", Boolean, nullable=False, server_default=false()),
    Index("one_attempt_per_number", "job_id", "number", unique=True),
    Index(
        "one_live_attempt_per_job",
        "job_id",
        unique=True,
        sqlite_where=_LIVE,
    ),
)

# A `UsageRecord` for each attempt that ran and has ended.
usage_records = Table(
    "usage_records",
    metadata,
    Column("job_id", Integer, ForeignKey("jobs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("user", Text, nullable=False),
    Column("queue_id", Integer, nullable=False),
    Column("pool_id", Integer, nullable=False),
    Column("assigned_at", Double, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, nullable=False),
    Column("held_gpus", Double, nullable=False),
    Column("measured_gpus", Double, nullable=False),
    Column("busy_gpus", Double, nullable=False),
    Column("hourly_cost", Double),
    Column("timeline_json", Text),
    Column("pauses_json", Text),
    Column("project", Text, nullable=False, server_default=""),
    Index("usage_by_end", "ended_at", "assigned_at"),
    Index("usage_of_repeats", "job_id", sqlite_where=_REPEATS),
)

# The `Totals` of the records that ended in each hour since 1970. `jobs` counts first attempts.
usage_hours = Table(
    "usage_hours",
    metadata,
    Column("hour", Integer, primary_key=True, autoincrement=False),
    Column("user", Text, primary_key=True),
    Column("queue_id", Integer, primary_key=True, autoincrement=False),
    Column("pool_id", Integer, primary_key=True, autoincrement=False),
    Column("project", Text, primary_key=True),
    Column("records", Integer, nullable=False),
    Column("jobs", Integer, nullable=False),
    Column("held_s", Double, nullable=False),
    Column("measured_s", Double, nullable=False),
    Column("busy_s", Double, nullable=False),
    Column("cost", Double, nullable=False),
    Column("priced", Integer, nullable=False),
)

# The latest VRAM peaks of each user's jobs by name, for `--vram auto`.
crowdings = Table(
    "crowdings",
    metadata,
    Column("user", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("crowding_json", Text, nullable=False),
)

vram_peaks = Table(
    "vram_peaks",
    metadata,
    Column("user", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("peaks_json", Text, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Double, nullable=False),
    Column("job_id", Integer, ForeignKey("jobs.id"), nullable=False),
    Column("text", Text, nullable=False),
    Column("size", Integer, nullable=False, server_default="1"),  # how many jobs it is about
    Index("events_by_job", "job_id"),
    Index("events_of_ranges", "job_id", "size", sqlite_where=_RANGES),
)

# One row.
deployment = Table(
    "deployment",
    metadata,
    Column("id", Text, primary_key=True),  # tells a worker that it is still the same server
    Column("epoch", BigInteger, nullable=False),  # goes up each time that a server takes the lead
    Column("last_expired_job_id", Integer, nullable=False),  # so that no id is given twice
)

# The latest run times of each user's jobs by name, for estimates.
run_times = Table(
    "run_times",
    metadata,
    Column("user", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("seconds_json", Text, nullable=False),
)

# Each user's decayed use, for fair share.
accounts = Table(
    "accounts",
    metadata,
    Column("user", Text, primary_key=True),
    Column("gpu_seconds", Double, nullable=False),
    Column("at", Double, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("revoked_at", Double),
    Column("use", Text, nullable=False),
    Column("parent_id", Integer),
    Column("expires_at", Double),
    Column("subject", Text),
)

secrets = Table(
    "secrets",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("ciphertext", Text, nullable=False),
    Column("updated_at", Double, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Double, nullable=False),
    Column("user", Text, nullable=False),
    Column("token_id", Integer),
    Column("action", Text, nullable=False),
    Column("detail", Text, nullable=False),
)

pools = Table(
    "pools",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("pool_json", Text, nullable=False),
)

# The ledger: every machine that a pool has asked for.
leases = Table(
    "leases",
    metadata,
    Column("id", Text, primary_key=True),
    Column("ended_at", Double),
    Column("lease_json", Text, nullable=False),
)

console = Table(
    "console",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Double, nullable=False),
    Column("pool_id", Integer, nullable=False),
    Column("level", Text, nullable=False),
    Column("text", Text, nullable=False),
)

# What webhooks have yet to be told.
notices = Table(
    "notices",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("notice_json", Text, nullable=False),
)


def prepare_for_postgres() -> None:
    """Gives it the partial indexes too. To name its dialect above would load that for everyone."""
    for index in (index for table in metadata.tables.values() for index in table.indexes):
        index.dialect_kwargs["postgresql_where"] = index.dialect_kwargs.get("sqlite_where")
