BEGIN TRANSACTION;
CREATE TABLE inputs (path TEXT PRIMARY KEY, sha256 TEXT);
CREATE TABLE scores (
            submission TEXT NOT NULL REFERENCES submissions ON DELETE CASCADE, version TEXT NOT NULL,
            public TEXT NOT NULL, private TEXT, PRIMARY KEY (submission, version));
INSERT INTO "scores" VALUES('a1','v1','{"ap": 0.5}','{"ap": 0.25}');
CREATE TABLE shares (
            test_set TEXT NOT NULL REFERENCES test_sets, key TEXT NOT NULL, is_private INTEGER NOT NULL,
            PRIMARY KEY (test_set, key)) WITHOUT ROWID;
INSERT INTO "shares" VALUES('Poses','1',1);
INSERT INTO "shares" VALUES('Poses','2',0);
CREATE TABLE submissions (
            id TEXT PRIMARY KEY, team TEXT REFERENCES teams, test_set TEXT NOT NULL REFERENCES test_sets,
            name TEXT NOT NULL, details TEXT NOT NULL, suffix TEXT NOT NULL, created REAL NOT NULL,
            status TEXT NOT NULL, reason TEXT, crashes INTEGER NOT NULL DEFAULT 0);
INSERT INTO "submissions" VALUES('a1','red','Poses','model','{"method": "Top-down"}','.json',1700000000.0,'scored',NULL,0);
CREATE TABLE teams (name TEXT PRIMARY KEY);
INSERT INTO "teams" VALUES('red');
CREATE TABLE test_sets (
            name TEXT PRIMARY KEY, position INTEGER, title TEXT NOT NULL, kind TEXT NOT NULL, version TEXT NOT NULL,
            columns TEXT NOT NULL, private_share REAL NOT NULL, closed REAL);
INSERT INTO "test_sets" VALUES('Poses',0,'Synthetic','pose','v1','{"ap": {"metric": "ap", "title": "AP", "unit": "fraction", "higher_is_better": true, "meaning": "", "frame": null, "ranked": true}}',0.5,NULL);
CREATE TABLE tokens (
            hash TEXT PRIMARY KEY, team TEXT NOT NULL REFERENCES teams, created REAL NOT NULL, revoked REAL);
INSERT INTO "tokens" VALUES('b301549a7c655036a757b0ef10d977b45041a20e4d0ec93f11707158ab4bd085','red',1700000000.0,NULL);
CREATE INDEX submissions_by_team ON submissions (team, test_set);
CREATE INDEX submissions_by_status ON submissions (status, created);
COMMIT;
PRAGMA user_version = 1;
