BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE attempts (
	id TEXT NOT NULL, 
	job_id INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	worker TEXT NOT NULL, 
	gpu_uuids_json TEXT NOT NULL, 
	gpu_indices_json TEXT NOT NULL, 
	assigned_at DOUBLE NOT NULL, 
	started_at DOUBLE, 
	ended_at DOUBLE, 
	pid INTEGER, 
	enforcement TEXT, 
	outcome_json TEXT, 
	usage_json TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id), 
	FOREIGN KEY(worker) REFERENCES workers (name)
);
INSERT INTO "attempts" VALUES('1.1',1,1,'vm','["GPU-simulated-75cbe8892753-0"]','[0]',1.79819768277438735964e+09,1.79819768281688737864e+09,1.79819768282416725165e+09,25268,NULL,'{"reason":{"code":"exit_code","message":"Exited with code 3."},"exit_code":3,"signal":null}','{"vram_peak_bytes":null,"gpu_util_mean":null,"memory_peak_bytes":null,"cpu_seconds":0.002}');
CREATE TABLE dependencies (
	parent_id INTEGER NOT NULL, 
	submission_id INTEGER NOT NULL, 
	PRIMARY KEY (parent_id, submission_id), 
	FOREIGN KEY(parent_id) REFERENCES jobs (id), 
	FOREIGN KEY(submission_id) REFERENCES submissions (id)
);
CREATE TABLE environments (
	digest TEXT NOT NULL, 
	variables_json TEXT NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "environments" VALUES('d2b7ea1cb10ae9b4d48aeac08b2c788e107b255f0471780f22fb6c2ca347d2df','{"inherited":{"PATH":"/usr/bin:/bin","STOKER_HOME":"/srv/old","STOKER_BOOKINGS_DIR":"/srv/book","LC_CTYPE":"C.UTF-8"},"chosen":{}}');
CREATE TABLE events (
	id INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	job_id INTEGER NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "events" VALUES(1,1.79819768282514071472e+09,1,'failed');
CREATE TABLE jobs (
	id INTEGER NOT NULL, 
	submission_id INTEGER NOT NULL, 
	queue_id INTEGER NOT NULL, 
	priority INTEGER NOT NULL, 
	rank BIGINT NOT NULL, 
	state TEXT NOT NULL, 
	array_index BIGINT, 
	attempt_id TEXT, 
	attempts INTEGER NOT NULL, 
	offers INTEGER NOT NULL, 
	retries_used INTEGER NOT NULL, 
	requeues_used INTEGER NOT NULL, 
	cancel_requested BOOLEAN NOT NULL, 
	reason_json TEXT, 
	ended_at DOUBLE, 
	PRIMARY KEY (id), 
	FOREIGN KEY(submission_id) REFERENCES submissions (id), 
	FOREIGN KEY(queue_id) REFERENCES queues (id)
);
INSERT INTO "jobs" VALUES(1,1,1,0,1048576,'failed',NULL,'1.1',1,1,0,0,0,'{"code":"exit_code","message":"Exited with code 3."}',1.79819768282416725165e+09);
INSERT INTO "jobs" VALUES(2,2,1,0,2097152,'held',NULL,NULL,0,0,0,0,0,NULL,NULL);
CREATE TABLE queues (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	paused BOOLEAN NOT NULL, 
	deleted BOOLEAN NOT NULL, 
	default_time_s DOUBLE, 
	max_time_s DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "queues" VALUES(1,'default',0,0,NULL,NULL);
CREATE TABLE submissions (
	id INTEGER NOT NULL, 
	size INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	user TEXT NOT NULL, 
	submitted_at DOUBLE NOT NULL, 
	spec_json TEXT NOT NULL, 
	environment_digest TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(environment_digest) REFERENCES environments (digest)
);
INSERT INTO "submissions" VALUES(1,1,'a8f8d9135d453acebdbc27979bae94df','root',1.79819768277438735964e+09,'{"name":"exit","command":["exit 3"],"request":{"gpus":1,"gpu_model":null,"min_vram_bytes":null,"cpus":null,"memory_bytes":null,"worker":null,"visible_devices":null},"workspace":{"kind":"path","path":"/","umask":18},"runtime":{"kind":"process"},"secrets":[],"time_limit_s":null,"grace_s":30.0,"retries":0,"after":[],"after_any":[],"array_limit":null,"split_streams":true}','d2b7ea1cb10ae9b4d48aeac08b2c788e107b255f0471780f22fb6c2ca347d2df');
INSERT INTO "submissions" VALUES(2,1,'3aed2b8ec4b5018495166ebfef45b6ee','root',1.79819768290297055243e+09,'{"name":"true","command":["true"],"request":{"gpus":2,"gpu_model":null,"min_vram_bytes":null,"cpus":null,"memory_bytes":null,"worker":null,"visible_devices":null},"workspace":{"kind":"path","path":"/","umask":18},"runtime":{"kind":"process"},"secrets":[],"time_limit_s":null,"grace_s":30.0,"retries":0,"after":[],"after_any":[],"array_limit":null,"split_streams":false}','d2b7ea1cb10ae9b4d48aeac08b2c788e107b255f0471780f22fb6c2ca347d2df');
CREATE TABLE workers (
	name TEXT NOT NULL, 
	machine_json TEXT NOT NULL, 
	draining BOOLEAN NOT NULL, 
	drained_gpus_json TEXT NOT NULL, 
	last_seen_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "workers" VALUES('vm','{"boot_id":"9071ffc0-6cfc-4100-b1c1-a7b7a7a8a866","cpus":2.0,"memory_bytes":25273536512,"gpus":[{"uuid":"GPU-simulated-75cbe8892753-0","index":0,"mig_slice":null,"cuda_index":0,"model":"Simulated GPU","vram_total_bytes":25769803776,"distances":{},"problem":null,"vram_used_bytes":null,"util":null,"outside":null,"tolerated":[],"neighbours":[],"promised_to":null},{"uuid":"GPU-simulated-75cbe8892753-1","index":1,"mig_slice":null,"cuda_index":1,"model":"Simulated GPU","vram_total_bytes":25769803776,"distances":{},"problem":null,"vram_used_bytes":null,"util":null,"outside":null,"tolerated":[],"neighbours":[],"promised_to":null}],"simulated":true,"restriction":null,"enforcement":"memory by cgroup v1, CPUs by cgroup v1","driver_version":"simulated","driver_problem":null,"problem":null}',0,'[]',1.79819768262346482276e+09);
CREATE UNIQUE INDEX one_submission_per_key ON submissions ("key");
CREATE INDEX jobs_by_submission ON jobs (submission_id);
CREATE INDEX unfinished_jobs ON jobs (id) WHERE ended_at IS NULL;
CREATE UNIQUE INDEX one_attempt_per_number ON attempts (job_id, number);
CREATE UNIQUE INDEX one_live_attempt_per_job ON attempts (job_id) WHERE ended_at IS NULL;
CREATE INDEX events_by_job ON events (job_id);
COMMIT;
