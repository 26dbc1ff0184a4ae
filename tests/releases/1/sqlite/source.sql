BEGIN TRANSACTION;
CREATE TABLE "customer" (id INTEGER PRIMARY KEY, name VARCHAR(40));
INSERT INTO "customer" VALUES(1,'Renamed');
INSERT INTO "customer" VALUES(2,'Café Ø');
CREATE TABLE invoice (id INTEGER PRIMARY KEY, version INTEGER NOT NULL, customer INTEGER, country VARCHAR(20), total NUMERIC(10, 2), due DATE, paid BOOLEAN, card VARCHAR(20));
INSERT INTO "invoice" VALUES(1,2,2,'Norge',2.5,'2024-01-31',0,'4111');
INSERT INTO "invoice" VALUES(2,2,1,'Norge',3.5,'2024-01-31',1,'4111');
INSERT INTO "invoice" VALUES(3,2,2,'Norge',4.5,'2024-01-31',0,'4111');
INSERT INTO "invoice" VALUES(4,2,1,'Norge',5.5,'2024-01-31',1,'4111');
INSERT INTO "invoice" VALUES(5,2,2,'Norge',6.5,'2024-01-31',0,'4111');
INSERT INTO "invoice" VALUES(6,2,1,'Norge',7.5,'2024-01-31',1,'4111');
INSERT INTO "invoice" VALUES(7,2,2,'Norge',8.5,'2024-01-31',0,'4111');
INSERT INTO "invoice" VALUES(8,2,1,'Norge',9.5,'2024-01-31',1,'4111');
INSERT INTO "invoice" VALUES(9,2,2,'Norge',10.5,'2024-01-31',0,'4111');
INSERT INTO "invoice" VALUES(10,2,1,'Norge',10.5,'2024-01-31',0,'4111');
INSERT INTO "invoice" VALUES(11,2,2,'Norge',12.5,'2024-01-31',0,'4111');
INSERT INTO "invoice" VALUES(12,2,1,'Norge',13.5,'2024-01-31',1,'4111');
INSERT INTO "invoice" VALUES(13,1,2,'Norge',13.5,'2024-01-31',0,'4111');
INSERT INTO "invoice" VALUES(15,1,2,'Norge',15.5,'2024-01-31',0,'4111');
INSERT INTO "invoice" VALUES(16,1,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE invoice_line (id INTEGER PRIMARY KEY, invoice INTEGER NOT NULL, quantity INTEGER);
INSERT INTO "invoice_line" VALUES(1,15,2);
INSERT INTO "invoice_line" VALUES(2,15,1);
INSERT INTO "invoice_line" VALUES(3,13,5);
INSERT INTO "invoice_line" VALUES(4,13,1);
CREATE TABLE label (invoice INTEGER, word VARCHAR(20), weight DOUBLE PRECISION, PRIMARY KEY (invoice, word));
INSERT INTO "label" VALUES(1,'Late',0.25);
INSERT INTO "label" VALUES(2,'a/b',NULL);
CREATE TABLE restock_outbox (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  type VARCHAR(255) NOT NULL,
  id TEXT,
  op VARCHAR(255) NOT NULL DEFAULT 'refresh',
  version BIGINT,
  created_at BIGINT NOT NULL DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)),
  leased_until BIGINT NOT NULL DEFAULT 0
);
INSERT INTO "restock_outbox" VALUES(1,'invoice','10','update',NULL,1798372288307,0);
INSERT INTO "restock_outbox" VALUES(2,'invoice','16','create',NULL,1798372288311,0);
INSERT INTO "restock_outbox" VALUES(3,'invoice','14','delete',NULL,1798372288313,0);
INSERT INTO "restock_outbox" VALUES(4,'invoice','13','update',NULL,1798372288320,0);
INSERT INTO "restock_outbox" VALUES(5,'label','["1","Urgent"]','delete',NULL,1798372288327,0);
INSERT INTO "restock_outbox" VALUES(6,'label','["1","Late"]','create',NULL,1798372288327,0);
CREATE INDEX restock_outbox_resyncs ON restock_outbox (type) WHERE op = 'resync' AND id IS NULL AND leased_until = 0;
CREATE TRIGGER restock_capture_customer_insert_c1ce7727ec41
AFTER INSERT ON "customer"
WHEN (iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'customer' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('customer', iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT)), 'create');
END;
CREATE TRIGGER restock_capture_customer_update_38081870934d
AFTER UPDATE ON "customer"
WHEN (iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'customer' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('customer', iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT)), iif((iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT))) COLLATE BINARY IS NOT (iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT))), 'create', 'update'));
END;
CREATE TRIGGER restock_capture_customer_update_aba386ffb611
AFTER UPDATE ON "customer"
WHEN (iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT))) COLLATE BINARY IS NOT (iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT)))
  AND (iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'customer' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('customer', iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT)), 'delete');
END;
CREATE TRIGGER restock_capture_customer_delete_78a9ea980622
AFTER DELETE ON "customer"
WHEN (iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'customer' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('customer', iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT)), 'delete');
END;
CREATE TRIGGER restock_capture_invoice_insert_105b4500491f
AFTER INSERT ON "invoice"
WHEN (iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'invoice' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('invoice', iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT)), 'create');
END;
CREATE TRIGGER restock_capture_invoice_update_f76acb86cfd9
AFTER UPDATE ON "invoice"
WHEN (iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'invoice' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('invoice', iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT)), iif((iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT))) COLLATE BINARY IS NOT (iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT))), 'create', 'update'));
END;
CREATE TRIGGER restock_capture_invoice_update_40892b78ba22
AFTER UPDATE ON "invoice"
WHEN (iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT))) COLLATE BINARY IS NOT (iif(typeof(NEW."id") = 'blob', lower(quote(NEW."id")), CAST(NEW."id" AS TEXT)))
  AND (iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'invoice' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('invoice', iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT)), 'delete');
END;
CREATE TRIGGER restock_capture_invoice_delete_c6bb46684189
AFTER DELETE ON "invoice"
WHEN (iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'invoice' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('invoice', iif(typeof(OLD."id") = 'blob', lower(quote(OLD."id")), CAST(OLD."id" AS TEXT)), 'delete');
END;
CREATE TRIGGER restock_capture_invoice_line_insert_c8f575ec513b
AFTER INSERT ON "invoice_line"
WHEN (iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'invoice' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('invoice', iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT)), 'update');
END;
CREATE TRIGGER restock_capture_invoice_line_update_c6edda760ac6
AFTER UPDATE ON "invoice_line"
WHEN (iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'invoice' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('invoice', iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT)), iif((iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT))) COLLATE BINARY IS NOT (iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT))), 'update', 'update'));
END;
CREATE TRIGGER restock_capture_invoice_line_update_e60142001cfd
AFTER UPDATE ON "invoice_line"
WHEN (iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT))) COLLATE BINARY IS NOT (iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT)))
  AND (iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'invoice' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('invoice', iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT)), 'update');
END;
CREATE TRIGGER restock_capture_invoice_line_delete_fb06d15721b3
AFTER DELETE ON "invoice_line"
WHEN (iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT))) IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'invoice' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('invoice', iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT)), 'update');
END;
CREATE TRIGGER restock_capture_label_insert_f3d13fdc9c6e
AFTER INSERT ON "label"
WHEN ('[' || nullif(json_quote(iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(NEW."word") = 'blob', lower(quote(NEW."word")), CAST(NEW."word" AS TEXT))), 'null') || ']') IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'label' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('label', '[' || nullif(json_quote(iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(NEW."word") = 'blob', lower(quote(NEW."word")), CAST(NEW."word" AS TEXT))), 'null') || ']', 'create');
END;
CREATE TRIGGER restock_capture_label_update_02cda6164081
AFTER UPDATE ON "label"
WHEN ('[' || nullif(json_quote(iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(NEW."word") = 'blob', lower(quote(NEW."word")), CAST(NEW."word" AS TEXT))), 'null') || ']') IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'label' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('label', '[' || nullif(json_quote(iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(NEW."word") = 'blob', lower(quote(NEW."word")), CAST(NEW."word" AS TEXT))), 'null') || ']', iif(('[' || nullif(json_quote(iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(OLD."word") = 'blob', lower(quote(OLD."word")), CAST(OLD."word" AS TEXT))), 'null') || ']') COLLATE BINARY IS NOT ('[' || nullif(json_quote(iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(NEW."word") = 'blob', lower(quote(NEW."word")), CAST(NEW."word" AS TEXT))), 'null') || ']'), 'create', 'update'));
END;
CREATE TRIGGER restock_capture_label_update_47ca45830db1
AFTER UPDATE ON "label"
WHEN ('[' || nullif(json_quote(iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(OLD."word") = 'blob', lower(quote(OLD."word")), CAST(OLD."word" AS TEXT))), 'null') || ']') COLLATE BINARY IS NOT ('[' || nullif(json_quote(iif(typeof(NEW."invoice") = 'blob', lower(quote(NEW."invoice")), CAST(NEW."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(NEW."word") = 'blob', lower(quote(NEW."word")), CAST(NEW."word" AS TEXT))), 'null') || ']')
  AND ('[' || nullif(json_quote(iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(OLD."word") = 'blob', lower(quote(OLD."word")), CAST(OLD."word" AS TEXT))), 'null') || ']') IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'label' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('label', '[' || nullif(json_quote(iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(OLD."word") = 'blob', lower(quote(OLD."word")), CAST(OLD."word" AS TEXT))), 'null') || ']', 'delete');
END;
CREATE TRIGGER restock_capture_label_delete_4654682501ba
AFTER DELETE ON "label"
WHEN ('[' || nullif(json_quote(iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(OLD."word") = 'blob', lower(quote(OLD."word")), CAST(OLD."word" AS TEXT))), 'null') || ']') IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM restock_outbox WHERE type = 'label' AND op = 'resync' AND id IS NULL AND leased_until = 0)
BEGIN
  INSERT INTO restock_outbox (type, id, op) VALUES ('label', '[' || nullif(json_quote(iif(typeof(OLD."invoice") = 'blob', lower(quote(OLD."invoice")), CAST(OLD."invoice" AS TEXT))), 'null') || ',' || nullif(json_quote(iif(typeof(OLD."word") = 'blob', lower(quote(OLD."word")), CAST(OLD."word" AS TEXT))), 'null') || ']', 'delete');
END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('restock_outbox',6);
COMMIT;
