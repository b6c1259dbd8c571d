-- A release wrote this database. Never edit it: a new release adds its own.
PRAGMA journal_mode = wal;
PRAGMA application_id = 1380929363;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE ads (machine TEXT PRIMARY KEY, version TEXT NOT NULL, packed BLOB NOT NULL);
CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        machine TEXT NOT NULL,
        record TEXT NOT NULL,
        kind AS (json_extract(record, '$.kind')),
        reason AS (json_extract(record, '$.reason'))
    );
INSERT INTO "events" VALUES(1,1749999845.0,'tripped-too','{"at":1749999845.0,"kind":"discovered","machine":"tripped-too","reason":"asleep","wake_id":null,"state":"asleep","detail":{}}');
INSERT INTO "events" VALUES(2,1749999845.0,'tripped','{"at":1749999845.0,"kind":"discovered","machine":"tripped","reason":"asleep","wake_id":null,"state":"asleep","detail":{}}');
INSERT INTO "events" VALUES(3,1749999875.0,'tripped','{"at":1749999875.0,"kind":"queued","machine":"tripped","reason":"demand","wake_id":1,"state":"queued","detail":{"jobs":1,"job_classes":["e817fbb1fe0d4ef7"],"users":["alice"],"job_ids":["submit#1.0"]}}');
INSERT INTO "events" VALUES(4,1749999875.0,'tripped-too','{"at":1749999875.0,"kind":"queued","machine":"tripped-too","reason":"demand","wake_id":2,"state":"queued","detail":{"jobs":1,"job_classes":["e817fbb1fe0d4ef7"],"users":["alice"],"job_ids":["submit#1.0"]}}');
INSERT INTO "events" VALUES(5,1749999875.0,'tripped','{"at":1749999875.0,"kind":"started","machine":"tripped","reason":"demand","wake_id":1,"state":"waking","detail":{"method":"wol","jobs":1,"job_classes":["e817fbb1fe0d4ef7"],"users":["alice"],"job_ids":["submit#1.0"]}}');
INSERT INTO "events" VALUES(6,1749999875.0,'tripped-too','{"at":1749999875.0,"kind":"started","machine":"tripped-too","reason":"demand","wake_id":2,"state":"waking","detail":{"method":"wol","jobs":1,"job_classes":["e817fbb1fe0d4ef7"],"users":["alice"],"job_ids":["submit#1.0"]}}');
INSERT INTO "events" VALUES(7,1749999875.0,'tripped','{"at":1749999875.0,"kind":"sent","machine":"tripped","reason":"wol","wake_id":1,"state":"waking","detail":{"attempt":1}}');
INSERT INTO "events" VALUES(8,1749999875.0,'tripped-too','{"at":1749999875.0,"kind":"sent","machine":"tripped-too","reason":"wol","wake_id":2,"state":"waking","detail":{"attempt":1}}');
INSERT INTO "events" VALUES(9,1749999995.0,'tripped','{"at":1749999995.0,"kind":"failed","machine":"tripped","reason":"no_answer","wake_id":1,"state":"backoff","detail":{"method":"wol","blamed":true,"failures":1}}');
INSERT INTO "events" VALUES(10,1749999995.0,'tripped','{"at":1749999995.0,"kind":"quarantined","machine":"tripped","reason":"no_answer","wake_id":null,"state":"quarantined","detail":{"failures":1}}');
INSERT INTO "events" VALUES(11,1749999995.0,'','{"at":1749999995.0,"kind":"breaker_opened","machine":"","reason":"many_failures","wake_id":null,"state":null,"detail":{"failed":2,"of":2}}');
INSERT INTO "events" VALUES(12,1749999995.0,'tripped','{"at":1749999995.0,"kind":"pardoned","machine":"tripped","reason":"breaker_open","wake_id":null,"state":"backoff","detail":{}}');
INSERT INTO "events" VALUES(13,1749999995.0,'tripped-too','{"at":1749999995.0,"kind":"failed","machine":"tripped-too","reason":"no_answer","wake_id":2,"state":"backoff","detail":{"method":"wol","blamed":false,"failures":0}}');
CREATE TABLE holds (machine TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE machines (
        name TEXT PRIMARY KEY,
        record TEXT NOT NULL,
        state AS (json_extract(record, '$.state')),
        failures AS (json_extract(record, '$.failures'))
    );
INSERT INTO "machines" VALUES('tripped','{"name":"tripped","state":"backoff","since":1749999995.0,"stop":null,"arrival":null,"failures":0,"misses":1,"seen_failing":true,"diagnosis":"no_answer","retry_at":1750000055.0,"hidden_until":0.0,"marked":true,"gate_failure":"","gated":false,"nic":["02:00:00:00:01:01","127.255.255.255",9],"gate":"open","jobs_running":0,"idle_since":0.0,"startd":1749913445,"joined":false,"slept_at":1749999845.0,"stopped_at":0.0,"restore_ad":false,"boots":0,"boot_time":0.0,"method":null}');
INSERT INTO "machines" VALUES('tripped-too','{"name":"tripped-too","state":"backoff","since":1749999995.0,"stop":null,"arrival":null,"failures":0,"misses":1,"seen_failing":true,"diagnosis":"no_answer","retry_at":1750000055.0,"hidden_until":0.0,"marked":true,"gate_failure":"","gated":false,"nic":["02:00:00:00:00:01","127.255.255.255",9],"gate":"open","jobs_running":0,"idle_since":0.0,"startd":1749913445,"joined":false,"slept_at":1749999845.0,"stopped_at":0.0,"restore_ad":false,"boots":0,"boot_time":0.0,"method":null}');
CREATE TABLE meta (key TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "meta" VALUES('clock','["5d1c7e0a-3b52-4f0e-9a41-6c2f8d7b1e90", 1749999845.0]');
INSERT INTO "meta" VALUES('farm','{"paused_by":"","paused_at":0.0,"last_wake_id":2,"starts":[{"at":1749999875.0,"group":"default","count":2}],"stops":[],"results":[],"breaker_opened_at":1749999995.0,"strikes":[],"looked_at":1749999995.0,"collector_started":1749827045,"doubt_until":0.0}');
CREATE TABLE overrides (
        key TEXT PRIMARY KEY, value TEXT NOT NULL, who TEXT NOT NULL, at REAL NOT NULL
    );
CREATE TABLE tallies (key TEXT PRIMARY KEY, value REAL NOT NULL);
INSERT INTO "tallies" VALUES('["seconds_asleep", "default"]',60.0);
INSERT INTO "tallies" VALUES('["joules_saved", "default"]',12000.0);
INSERT INTO "tallies" VALUES('["wakes", "wol", "failed"]',1.0);
INSERT INTO "tallies" VALUES('["failures", "no_answer"]',2.0);
INSERT INTO "tallies" VALUES('["wakes", "wol", "excused"]',1.0);
CREATE TABLE wakes (
        machine TEXT PRIMARY KEY,
        record TEXT NOT NULL,
        id AS (json_extract(record, '$.id')),
        jobs AS (json_extract(record, '$.jobs')),
        state AS (CASE json_extract(record, '$.started_at') WHEN 0 THEN 'queued' ELSE 'waking' END),
        method AS (json_extract(record, '$.methods[0]')),
        attempt AS (json_extract(record, '$.attempt')),
        deadline AS (json_extract(record, '$.deadline'))
    );
CREATE INDEX events_by_machine ON events (machine, id);
CREATE INDEX events_by_time ON events (at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',13);
COMMIT;
