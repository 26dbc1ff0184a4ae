BEGIN TRANSACTION;
CREATE TABLE restock_migrations (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT restock_migrations_pkc PRIMARY KEY (version_num)
);
INSERT INTO "restock_migrations" VALUES('0001');
CREATE TABLE restock_objects (
	type VARCHAR(48) NOT NULL, 
	id VARCHAR(512) NOT NULL, 
	version BIGINT, 
	document TEXT NOT NULL, 
	applied_at DATETIME NOT NULL, 
	PRIMARY KEY (type, id)
);
INSERT INTO "restock_objects" VALUES('invoice','1',1,'{"id":1,"version":1,"customer":2,"country":"Norge","total":"1.50","due":"2024-01-31","paid":false,"lines":[]}','2026-12-27 11:50:46.806008');
INSERT INTO "restock_objects" VALUES('invoice','2',1,'{"id":2,"version":1,"customer":1,"country":"Norge","total":"2.50","due":"2024-01-31","paid":true,"lines":[]}','2026-12-27 11:50:49.701432');
INSERT INTO "restock_objects" VALUES('invoice','3',1,'{"id":3,"version":1,"customer":2,"country":"Norge","total":"3.50","due":"2024-01-31","paid":false,"lines":[]}','2026-12-27 11:50:56.527744');
INSERT INTO "restock_objects" VALUES('invoice','4',1,'{"id":4,"version":1,"customer":1,"country":"Norge","total":"4.50","due":"2024-01-31","paid":true,"lines":[]}','2026-12-27 11:51:14.084785');
INSERT INTO "restock_objects" VALUES('invoice','5',1,'{"id":5,"version":1,"customer":2,"country":"Norge","total":"5.50","due":"2024-01-31","paid":false,"lines":[]}','2026-12-27 11:51:11.361939');
INSERT INTO "restock_objects" VALUES('invoice','6',1,'{"id":6,"version":1,"customer":1,"country":"Norge","total":"6.50","due":"2024-01-31","paid":true,"lines":[]}','2026-12-27 11:50:41.884175');
INSERT INTO "restock_objects" VALUES('invoice','7',1,'{"id":7,"version":1,"customer":2,"country":"Norge","total":"7.50","due":"2024-01-31","paid":false,"lines":[]}','2026-12-27 11:50:41.884175');
INSERT INTO "restock_objects" VALUES('invoice','8',1,'{"id":8,"version":1,"customer":1,"country":"Norge","total":"8.50","due":"2024-01-31","paid":true,"lines":[]}','2026-12-27 11:50:41.884175');
INSERT INTO "restock_objects" VALUES('invoice','9',1,'{"id":9,"version":1,"customer":2,"country":"Norge","total":"9.50","due":"2024-01-31","paid":false,"lines":[]}','2026-12-27 11:50:41.884175');
INSERT INTO "restock_objects" VALUES('invoice','10',1,'{"id":10,"version":1,"customer":1,"country":"Norge","total":"10.50","due":"2024-01-31","paid":true,"lines":[]}','2026-12-27 11:50:41.884175');
INSERT INTO "restock_objects" VALUES('invoice','11',1,'{"id":11,"version":1,"customer":2,"country":"Norge","total":"11.50","due":"2024-01-31","paid":false,"lines":[]}','2026-12-27 11:50:41.884175');
INSERT INTO "restock_objects" VALUES('invoice','12',1,'{"id":12,"version":1,"customer":1,"country":"Norge","total":"12.50","due":"2024-01-31","paid":true,"lines":[]}','2026-12-27 11:50:41.884175');
INSERT INTO "restock_objects" VALUES('invoice','13',1,'{"id":13,"version":1,"customer":2,"country":"Norge","total":"13.50","due":"2024-01-31","paid":false,"lines":[{"id":3,"invoice":13,"quantity":5}]}','2026-12-27 11:50:41.884175');
INSERT INTO "restock_objects" VALUES('invoice','14',1,'{"id":14,"version":1,"customer":1,"country":"Norge","total":"14.50","due":"2024-01-31","paid":true,"lines":[]}','2026-12-27 11:50:41.884175');
INSERT INTO "restock_objects" VALUES('invoice','15',1,'{"id":15,"version":1,"customer":2,"country":"Norge","total":"15.50","due":"2024-01-31","paid":false,"lines":[{"id":1,"invoice":15,"quantity":2},{"id":2,"invoice":15,"quantity":1}]}','2026-12-27 11:50:41.884175');
INSERT INTO "restock_objects" VALUES('customer','1',NULL,'{"id":1,"name":"Corner shop"}','2026-12-27 11:50:41.887775');
INSERT INTO "restock_objects" VALUES('customer','2',NULL,'{"id":2,"name":"Café Ø"}','2026-12-27 11:50:41.887775');
INSERT INTO "restock_objects" VALUES('label','["1","Urgent"]',NULL,'{"invoice":1,"word":"Urgent","weight":0.25}','2026-12-27 11:50:41.890111');
INSERT INTO "restock_objects" VALUES('label','["2","a/b"]',NULL,'{"invoice":2,"word":"a/b","weight":null}','2026-12-27 11:50:41.890111');
CREATE TABLE restock_outbound (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	part INTEGER NOT NULL, 
	queue VARCHAR(16) NOT NULL, 
	record_key BLOB NOT NULL, 
	record_value BLOB
);
INSERT INTO "restock_outbound" VALUES(4,1,'dead-letters',X'66303932383537313634323932346132',X'<avro {"dead_letter": {"letter_id": "f0928571642924a2", "reason": "'abc' cannot be a key: column id holds integers from -9223372036854775808 to 9223372036854775807", "attempts": 1, "failed_at": 1798372273199, "origin": {"restock.Origin": {"topic": "<prefix>.cache-messages", "partition": 1, "offset": 5}}, "replica": {"string": "default"}, "type": {"string": "invoice"}, "id": {"string": "abc"}, "op": {"string": "update"}, "version": {"long": 2}, "record_key": null, "record_value": null, "truncated": false}}>');
CREATE TABLE restock_partitions (
	part INTEGER NOT NULL, 
	stamp BIGINT NOT NULL, 
	position BIGINT NOT NULL, 
	seen TEXT NOT NULL, 
	PRIMARY KEY (part)
);
INSERT INTO "restock_partitions" VALUES(0,4047748528317525420,2,'{"<id of cache-messages>/0":3}');
INSERT INTO "restock_partitions" VALUES(1,9022046779562786536,5,'{"<id of cache-messages>/1":5}');
CREATE TABLE restock_refreshes (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	part INTEGER NOT NULL, 
	type VARCHAR(48) NOT NULL, 
	id VARCHAR(512) NOT NULL
);
CREATE TABLE restock_replica (
	one INTEGER NOT NULL, 
	name VARCHAR(64) NOT NULL, 
	store_id VARCHAR(64) NOT NULL, 
	topic_id VARCHAR(64) NOT NULL, 
	partitions INTEGER NOT NULL, 
	input_topics TEXT NOT NULL, 
	filled BOOLEAN NOT NULL, 
	verified_at BIGINT NOT NULL, 
	drift BIGINT NOT NULL, 
	PRIMARY KEY (one)
);
INSERT INTO "restock_replica" VALUES(1,'default','584e63b3bb78b1f9','<id of batches>',2,'{"<prefix>.cache-messages":"<id of cache-messages>"}',1,1798372241538,0);
CREATE TABLE restock_scans (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	type VARCHAR(48) NOT NULL, 
	reason TEXT NOT NULL, 
	due_at BIGINT NOT NULL, 
	resume_at TEXT
);
INSERT INTO "restock_scans" VALUES(2,'invoice','second scan after: the type is new',1798398000000,NULL);
INSERT INTO "restock_scans" VALUES(4,'customer','second scan after: the type is new',1798398000000,NULL);
INSERT INTO "restock_scans" VALUES(6,'label','second scan after: the type is new',1798398000000,NULL);
CREATE TABLE restock_spellings (
	type VARCHAR(48) NOT NULL, 
	id VARCHAR(512) NOT NULL, 
	folded VARCHAR(512) NOT NULL, 
	PRIMARY KEY (type, id)
);
CREATE TABLE restock_types (
	name VARCHAR(48) NOT NULL, 
	definition VARCHAR(64), 
	fingerprint VARCHAR(128), 
	shape TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "restock_types" VALUES('customer','7d1f180e423a570d','751a5227cb95f881','{"definition":"7d1f180e423a570d","fingerprint":"751a5227cb95f881","shape":{"type":"customer","key":["id"],"fields":{"id":"integer","name":"text"},"children":{},"loose_key":false,"fingerprint":"751a5227cb95f881"},"indexes":[],"built":{"type":"customer","fields":{"id":"integer","name":"text"},"indexes":[]},"written":[["name"],["id"]],"withheld":[],"implied":[],"unfilled":[]}');
INSERT INTO "restock_types" VALUES('invoice','08fcc421a3f9fc7f','f8e985c5423ca143','{"definition":"08fcc421a3f9fc7f","fingerprint":"f8e985c5423ca143","shape":{"type":"invoice","key":["id"],"fields":{"id":"integer","version":"integer","customer":"integer","country":"text","total":"decimal","due":"date","paid":"boolean","lines":"json"},"children":{"lines":["id","invoice","quantity"]},"loose_key":false,"fingerprint":"f8e985c5423ca143"},"indexes":[["customer"],["country","total"]],"built":{"type":"invoice","fields":{"id":"integer","version":"integer","customer":"integer","country":"text","total":"decimal","due":"date","paid":"boolean","lines":"json"},"indexes":[["customer"],["country","total"]]},"written":[["total"],["id"],["customer"],["due"],["version"],["paid"],["country"],["lines","id"],["lines"],["lines","quantity"],["lines","invoice"]],"withheld":[],"implied":[],"unfilled":[]}');
INSERT INTO "restock_types" VALUES('label','b7c78c5c1295f3c2','e1f590eaaa93bc76','{"definition":"b7c78c5c1295f3c2","fingerprint":"e1f590eaaa93bc76","shape":{"type":"label","key":["invoice","word"],"fields":{"invoice":"integer","word":"text","weight":"float"},"children":{},"loose_key":false,"fingerprint":"e1f590eaaa93bc76"},"indexes":[],"built":{"type":"label","fields":{"invoice":"integer","word":"text","weight":"float"},"indexes":[]},"written":[["weight"],["invoice"],["word"]],"withheld":[],"implied":[],"unfilled":[]}');
CREATE TABLE restock_waiting (
	type VARCHAR(48) NOT NULL, 
	id VARCHAR(512) NOT NULL, 
	part INTEGER NOT NULL, 
	op VARCHAR(16) NOT NULL, 
	version BIGINT, 
	committed BOOLEAN NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	since BIGINT NOT NULL, 
	due_at BIGINT, 
	batch_offset BIGINT NOT NULL, 
	origin_topic VARCHAR(255), 
	origin_partition INTEGER, 
	origin_offset BIGINT, 
	looks INTEGER NOT NULL, 
	round INTEGER NOT NULL, 
	attempts INTEGER NOT NULL, 
	settle_after BIGINT NOT NULL, 
	watch_until BIGINT NOT NULL, 
	reason TEXT NOT NULL, 
	lettered BOOLEAN NOT NULL, 
	PRIMARY KEY (type, id)
);
INSERT INTO "restock_waiting" VALUES('invoice','1',0,'update',2,0,'dead',1798372246701,NULL,0,'<prefix>.cache-messages',0,0,0,0,1,0,0,'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed',1);
INSERT INTO "restock_waiting" VALUES('invoice','2',1,'update',2,0,'dead',1798372249597,NULL,0,'<prefix>.cache-messages',1,0,0,0,1,0,0,'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed',1);
INSERT INTO "restock_waiting" VALUES('invoice','3',1,'update',2,0,'parked',1798372256423,1798375886525,1,'<prefix>.cache-messages',1,1,0,1,1,0,0,'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed',0);
INSERT INTO "restock_waiting" VALUES('invoice','5',1,'refresh',NULL,0,'watched',1798372268251,1798372274560,3,'<prefix>.cache-messages',1,4,5,0,0,0,1798382268251,'',0);
INSERT INTO "restock_waiting" VALUES('customer','1',0,'refresh',NULL,0,'looking',1798372271091,1798372275093,1,'<prefix>.cache-messages',0,3,0,0,0,0,0,'types.customer: the source has no table customer that this user can see. Did you mean customer_away? Correct `table` or `schema`, or grant SELECT on it.',0);
INSERT INTO "restock_waiting" VALUES('invoice','abc',1,'update',2,0,'dead',1798372273199,NULL,4,'<prefix>.cache-messages',1,5,0,0,1,0,0,'''abc'' cannot be a key: column id holds integers from -9223372036854775808 to 9223372036854775807',1);
INSERT INTO "restock_waiting" VALUES('invoice','4',1,'update',2,0,'looking',1798372265875,1798372274183,2,'<prefix>.cache-messages',1,2,81,0,0,0,0,'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed',0);
CREATE TABLE restock_workers (
	id VARCHAR(128) NOT NULL, 
	beat BIGINT NOT NULL, 
	seen_at BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "restock_workers" VALUES('worker-5',5,1798372272163);
CREATE INDEX restock_spellings_folded ON restock_spellings (type, folded);
CREATE INDEX restock_waiting_due ON restock_waiting (part, due_at);
CREATE INDEX restock_waiting_state ON restock_waiting (state, part, since);
CREATE INDEX restock_refreshes_part ON restock_refreshes (part, seq);
CREATE INDEX restock_outbound_part ON restock_outbound (part, seq);
CREATE VIEW replica_customer AS SELECT id AS restock_id, CAST(CASE WHEN CAST(json_extract(document, '$."id"') AS NUMERIC) = json_extract(document, '$."id"') THEN json_extract(document, '$."id"') WHEN json_extract(document, '$."id"') = 'Infinity' THEN 9e999 WHEN json_extract(document, '$."id"') = '-Infinity' THEN -9e999 END AS NUMERIC) AS "id", CAST(json_extract(document, '$."name"') AS TEXT) AS "name" FROM restock_objects WHERE type = 'customer';
CREATE INDEX restock_invoice_8527b61b2f_927c38c319 ON restock_objects (type, CAST(CASE WHEN CAST(json_extract(document, '$."customer"') AS NUMERIC) = json_extract(document, '$."customer"') THEN json_extract(document, '$."customer"') WHEN json_extract(document, '$."customer"') = 'Infinity' THEN 9e999 WHEN json_extract(document, '$."customer"') = '-Infinity' THEN -9e999 END AS NUMERIC), id) WHERE type = 'invoice';
CREATE INDEX restock_invoice_8527b61b2f_1a40a83417 ON restock_objects (type, CAST(json_extract(document, '$."country"') AS TEXT), CAST(CASE WHEN CAST(json_extract(document, '$."total"') AS NUMERIC) = json_extract(document, '$."total"') THEN json_extract(document, '$."total"') WHEN json_extract(document, '$."total"') = 'Infinity' THEN 9e999 WHEN json_extract(document, '$."total"') = '-Infinity' THEN -9e999 END AS NUMERIC), id) WHERE type = 'invoice';
CREATE VIEW replica_invoice AS SELECT id AS restock_id, CAST(CASE WHEN CAST(json_extract(document, '$."id"') AS NUMERIC) = json_extract(document, '$."id"') THEN json_extract(document, '$."id"') WHEN json_extract(document, '$."id"') = 'Infinity' THEN 9e999 WHEN json_extract(document, '$."id"') = '-Infinity' THEN -9e999 END AS NUMERIC) AS "id", CAST(CASE WHEN CAST(json_extract(document, '$."version"') AS NUMERIC) = json_extract(document, '$."version"') THEN json_extract(document, '$."version"') WHEN json_extract(document, '$."version"') = 'Infinity' THEN 9e999 WHEN json_extract(document, '$."version"') = '-Infinity' THEN -9e999 END AS NUMERIC) AS "version", CAST(CASE WHEN CAST(json_extract(document, '$."customer"') AS NUMERIC) = json_extract(document, '$."customer"') THEN json_extract(document, '$."customer"') WHEN json_extract(document, '$."customer"') = 'Infinity' THEN 9e999 WHEN json_extract(document, '$."customer"') = '-Infinity' THEN -9e999 END AS NUMERIC) AS "customer", CAST(json_extract(document, '$."country"') AS TEXT) AS "country", CAST(CASE WHEN CAST(json_extract(document, '$."total"') AS NUMERIC) = json_extract(document, '$."total"') THEN json_extract(document, '$."total"') WHEN json_extract(document, '$."total"') = 'Infinity' THEN 9e999 WHEN json_extract(document, '$."total"') = '-Infinity' THEN -9e999 END AS NUMERIC) AS "total", CAST(json_extract(document, '$."due"') AS TEXT) AS "due", CASE json_extract(document, '$."paid"') WHEN 1 THEN 1 WHEN 0 THEN 0 END AS "paid", CAST(json_extract(document, '$."lines"') AS TEXT) AS "lines" FROM restock_objects WHERE type = 'invoice';
CREATE VIEW replica_label AS SELECT id AS restock_id, CAST(CASE WHEN CAST(json_extract(document, '$."invoice"') AS NUMERIC) = json_extract(document, '$."invoice"') THEN json_extract(document, '$."invoice"') WHEN json_extract(document, '$."invoice"') = 'Infinity' THEN 9e999 WHEN json_extract(document, '$."invoice"') = '-Infinity' THEN -9e999 END AS NUMERIC) AS "invoice", CAST(json_extract(document, '$."word"') AS TEXT) AS "word", CAST(CASE WHEN CAST(json_extract(document, '$."weight"') AS NUMERIC) = json_extract(document, '$."weight"') THEN json_extract(document, '$."weight"') WHEN json_extract(document, '$."weight"') = 'Infinity' THEN 9e999 WHEN json_extract(document, '$."weight"') = '-Infinity' THEN -9e999 END AS REAL) AS "weight" FROM restock_objects WHERE type = 'label';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('restock_scans',6);
INSERT INTO "sqlite_sequence" VALUES('restock_outbound',4);
COMMIT;
