BEGIN TRANSACTION;
CREATE TABLE cells (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        machine INTEGER NOT NULL REFERENCES machines,
        device TEXT,
        workload TEXT NOT NULL,
        version TEXT NOT NULL,
        params TEXT NOT NULL,
        metric TEXT NOT NULL,
        unit TEXT NOT NULL,
        higher_is_better INTEGER NOT NULL,
        status TEXT NOT NULL,
        reason TEXT,
        runtime TEXT,
        environment TEXT NOT NULL,
        warnings TEXT NOT NULL,
        reproduce TEXT
    );
INSERT INTO "cells" VALUES(3,2,NULL,'parser','225774f14a3d','{"size":300}','time','s',0,'unreachable','cannot connect to 127.0.0.1 port 9: Connection refused.',NULL,'{}','[]','orch run --hosts down --set size=300 --label first --workloads parser');
INSERT INTO "cells" VALUES(4,2,NULL,'parser','225774f14a3d','{"size":"bad"}','time','s',0,'unreachable','cannot connect to 127.0.0.1 port 9: Connection refused.',NULL,'{}','[]','orch run --hosts down --set size=bad --label first --workloads parser');
INSERT INTO "cells" VALUES(7,1,'cpu','parser','225774f14a3d','{"size":300}','time','s',0,'ok',NULL,'native','{"runtime":"native","flavour":null,"image":null,"digest":null,"python":null}','[]','orch run --hosts laptop --set size=300 --label first --workloads parser');
INSERT INTO "cells" VALUES(8,1,'cpu','parser','225774f14a3d','{"size":"bad"}','time','s',0,'failed','nothing in its output matches the metric''s pattern ''took ([0-9]+) s''','native','{"runtime":"native","flavour":null,"image":null,"digest":null,"python":null}','[]','orch run --hosts laptop --set size=bad --label first --workloads parser');
CREATE TABLE machines (                     -- a host in a run
        id INTEGER PRIMARY KEY,
        run INTEGER NOT NULL REFERENCES runs,
        name TEXT NOT NULL,
        probe INTEGER REFERENCES probes,
        facts TEXT NOT NULL,                    -- JSON: address, user, tags, notes, prices, rental
        stage TEXT NOT NULL,                    -- planned, launched, done
        job TEXT,                               -- JSON: what its agent is given, until it is done
        journal_offset INTEGER NOT NULL DEFAULT 0,
        UNIQUE (run, name)
    );
INSERT INTO "machines" VALUES(1,1,'laptop',1,'{"address":null,"user":null,"tags":[],"notes":null,"usd":989.0,"usd_per_hour":null,"rental":null}','done',NULL,1951);
INSERT INTO "machines" VALUES(2,1,'down',NULL,'{"address":"127.0.0.1","user":null,"tags":[],"notes":null,"usd":null,"usd_per_hour":null,"rental":null}','done',NULL,0);
CREATE TABLE notes (
        topic TEXT NOT NULL,
        key TEXT NOT NULL,
        value TEXT NOT NULL,
        PRIMARY KEY (topic, key)
    );
CREATE TABLE probes (                       -- equal probes are kept once
        id INTEGER PRIMARY KEY,
        digest TEXT NOT NULL UNIQUE,
        probe TEXT NOT NULL
    );
INSERT INTO "probes" VALUES(1,'54d9d4c83378256d86ae8a6d775532c592559733743cbfb8ac0d8664ed3c2c6e','{"machine_id":"format-1","hostname":"vm","system":{"os":"Debian GNU/Linux 12 (bookworm)","kernel":"7.3.0-fc-v793","arch":"x86_64","glibc":"2.36","virtualization":"docker","python":{"version":"3.11.7","executable":"/usr/bin/python3"},"free_disk_bytes":77271203840,"uid":0},"cpu":{"vendor":"AMD","model":"AMD EPYC","microarchitecture":"Zen 5","sockets":1,"cores":2,"threads":2,"efficiency_cores":0,"usable_cores":2,"usable_threads":2,"usable_cpus":[[0],[1]],"limited_by":null,"quota_cores":null,"isa":["aes","avx","avx2","avx512_bf16","avx512_bitalg","avx512_vbmi2","avx512_vnni","avx512_vp2intersect","avx512_vpopcntdq","avx512bw","avx512cd","avx512dq","avx512f","avx512ifma","avx512vbmi","avx512vl","avx_vnni","bmi1","bmi2","f16c","fma","sha_ni","sse","sse2","sse4_1","sse4_2","sse4a","ssse3","vaes"],"governor":null,"frequency_driver":null,"energy_preference":null,"base_clock_mhz":null,"max_clock_mhz":null,"numa_nodes":1,"numa_cpus":[[0,1]],"peak_gflops":null,"temperature_c":null,"temperature_limit_c":null,"power_limit_w":null,"energy_readable":null},"memory":{"total_bytes":25273532416,"usable_bytes":25273532416,"available_bytes":24404082688,"swap_bytes":0,"type":null,"speed_mts":null,"slots":null,"modules":null,"channels":null,"max_channels":null},"gpus":[],"runtimes":["podman","native"],"runtime_problems":{"docker":"not running. Start it: sudo systemctl start docker","apptainer":"not installed. Install Apptainer 1.1 or newer, or put it on PATH with `env:`"},"hpl":"/usr/bin/hpcc","warnings":[]}');
CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        uid TEXT NOT NULL UNIQUE,
        started REAL NOT NULL,
        finished REAL,
        label TEXT,
        quick INTEGER NOT NULL,
        suite TEXT,
        source TEXT,
        bill_usd REAL,
        plan TEXT,                              -- JSON: enough to start, or retry, any host
        cancelled INTEGER NOT NULL DEFAULT 0
    );
INSERT INTO "runs" VALUES(1,'5595e905e5bede0b',1.79818870173693585393e+09,1.79818870384968543057e+09,'first',0,NULL,NULL,NULL,'{"request":{"hosts":null,"workloads":["parser"],"command":[],"files":[],"sets":[],"suite":null,"device":null,"label":"first","quick":false,"trials":null,"runtime":null,"timeout":null,"max_time":null,"wait":null,"cool_down":null,"max_cost":null,"yes":false,"skip_busy":false,"hosts_at_once":null},"hosts":{"laptop":{"name":"laptop","local":true,"address":"laptop","port":null,"user":null,"identity_file":null,"jump":null,"transport":"fabric","connect_timeout":20.0,"runtime":"auto","python":null,"image":null,"base_image":null,"delivery":"auto","wheels":null,"registry":null,"hpl":null,"workdir":"/tmp/orch-format-1","env":{"ORCH_MACHINE_ID":"","PATH":""},"tags":[],"notes":null,"usd":989.0,"usd_per_hour":null,"expect":{"gpus":null,"isa":[],"at_least":{}},"rent":null,"slurm":null},"down":{"name":"down","local":false,"address":"127.0.0.1","port":9,"user":null,"identity_file":null,"jump":null,"transport":"fabric","connect_timeout":20.0,"runtime":"auto","python":null,"image":null,"base_image":null,"delivery":"auto","wheels":null,"registry":null,"hpl":null,"workdir":"~/.cache/orch","env":{},"tags":[],"notes":null,"usd":null,"usd_per_hour":null,"expect":{"gpus":null,"isa":[],"at_least":{}},"rent":null,"slurm":null}},"groups":{},"entries":{},"unavailable":{},"workloads":{"parser":{"name":"parser","folder":"/home/bench","command":"echo took {size} s","params":{"size":[300,"bad"]},"metric":{"name":"time","pattern":"took ([0-9]+) s","unit":"s","higher_is_better":false},"timeout":null,"files":[],"device":"cpu","image":null,"dockerfile":null,"requirements":null,"setup":null,"mounts":[],"description":null,"version":null,"quick":{},"accepts":{},"also_cpu":false}},"versions":{"parser":"225774f14a3d"},"tasks":[{"workload":"parser","params":{"size":300},"device":"auto"},{"workload":"parser","params":{"size":"bad"},"device":"auto"}],"targets":{"laptop":[0,1],"down":[0,1]}}',0);
CREATE TABLE traces (                       -- apart, so that reading history never touches them
        cell INTEGER NOT NULL,
        number INTEGER NOT NULL,
        steps TEXT NOT NULL,
        samples TEXT NOT NULL,
        log TEXT NOT NULL,
        PRIMARY KEY (cell, number),
        FOREIGN KEY (cell, number) REFERENCES trials
    );
INSERT INTO "traces" VALUES(7,1,'[]','{"t":[1798188702.428,1798188702.492],"cpu":{"swap_mib_per_s":[null,0]},"warnings":[]}','took 300 s
');
INSERT INTO "traces" VALUES(8,1,'[]','{"t":[1798188702.495,1798188702.551],"cpu":{"swap_mib_per_s":[0,0]},"warnings":[]}','took bad s
');
INSERT INTO "traces" VALUES(7,2,'[]','{"t":[1798188702.554,1798188702.612],"cpu":{"swap_mib_per_s":[0,0]},"warnings":[]}','took 300 s
');
INSERT INTO "traces" VALUES(7,3,'[]','{"t":[1798188702.615,1798188702.68],"cpu":{"swap_mib_per_s":[0,0]},"warnings":[]}','took 300 s
');
CREATE TABLE trials (
        cell INTEGER NOT NULL REFERENCES cells,
        number INTEGER NOT NULL,
        status TEXT NOT NULL,
        value REAL,
        seconds REAL,
        reason TEXT,
        span TEXT,
        details TEXT NOT NULL,
        warnings TEXT NOT NULL,
        PRIMARY KEY (cell, number)
    ) WITHOUT ROWID;
INSERT INTO "trials" VALUES(7,1,'ok',300.0,2.30760399972496088594e-03,NULL,'[1798188702.473109,1798188702.4754167]','{}','[]');
INSERT INTO "trials" VALUES(7,2,'ok',300.0,2.2762260000490641687e-03,NULL,'[1798188702.592045,1798188702.5943213]','{}','[]');
INSERT INTO "trials" VALUES(7,3,'ok',300.0,2.08637400010047713294e-03,NULL,'[1798188702.6598978,1798188702.6619842]','{}','[]');
INSERT INTO "trials" VALUES(8,1,'failed',NULL,2.07158499961224151775e-03,'nothing in its output matches the metric''s pattern ''took ([0-9]+) s''','[1798188702.5386477,1798188702.5407193]','{}','[]');
CREATE INDEX machines_by_name ON machines (name);
CREATE INDEX cells_by_machine ON cells (machine);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
INSERT INTO "sqlite_sequence" VALUES('cells',8);
COMMIT;
PRAGMA user_version = 1;
