CREATE TABLE `customer` (
  `id` int(11) NOT NULL,
  `name` varchar(40) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO customer VALUES (1, 'Renamed');
INSERT INTO customer VALUES (2, 'Café Ø');
CREATE TABLE `invoice` (
  `id` int(11) NOT NULL,
  `version` int(11) NOT NULL,
  `customer` int(11) DEFAULT NULL,
  `country` varchar(20) DEFAULT NULL,
  `total` decimal(10,2) DEFAULT NULL,
  `due` date DEFAULT NULL,
  `paid` tinyint(1) DEFAULT NULL,
  `card` varchar(20) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO invoice VALUES (1, 2, 2, 'Norge', 2.50, '2024-01-31', 0, '4111');
INSERT INTO invoice VALUES (2, 2, 1, 'Norge', 3.50, '2024-01-31', 1, '4111');
INSERT INTO invoice VALUES (3, 2, 2, 'Norge', 4.50, '2024-01-31', 0, '4111');
INSERT INTO invoice VALUES (4, 2, 1, 'Norge', 5.50, '2024-01-31', 1, '4111');
INSERT INTO invoice VALUES (5, 2, 2, 'Norge', 6.50, '2024-01-31', 0, '4111');
INSERT INTO invoice VALUES (6, 2, 1, 'Norge', 7.50, '2024-01-31', 1, '4111');
INSERT INTO invoice VALUES (7, 2, 2, 'Norge', 8.50, '2024-01-31', 0, '4111');
INSERT INTO invoice VALUES (8, 2, 1, 'Norge', 9.50, '2024-01-31', 1, '4111');
INSERT INTO invoice VALUES (9, 2, 2, 'Norge', 10.50, '2024-01-31', 0, '4111');
INSERT INTO invoice VALUES (10, 2, 1, 'Norge', 10.50, '2024-01-31', 0, '4111');
INSERT INTO invoice VALUES (11, 2, 2, 'Norge', 12.50, '2024-01-31', 0, '4111');
INSERT INTO invoice VALUES (12, 2, 1, 'Norge', 13.50, '2024-01-31', 1, '4111');
INSERT INTO invoice VALUES (13, 1, 2, 'Norge', 13.50, '2024-01-31', 0, '4111');
INSERT INTO invoice VALUES (15, 1, 2, 'Norge', 15.50, '2024-01-31', 0, '4111');
INSERT INTO invoice VALUES (16, 1, NULL, NULL, NULL, NULL, NULL, NULL);
CREATE TABLE `invoice_line` (
  `id` int(11) NOT NULL,
  `invoice` int(11) NOT NULL,
  `quantity` int(11) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO invoice_line VALUES (1, 15, 2);
INSERT INTO invoice_line VALUES (2, 15, 1);
INSERT INTO invoice_line VALUES (3, 13, 5);
INSERT INTO invoice_line VALUES (4, 13, 1);
CREATE TABLE `label` (
  `invoice` int(11) NOT NULL,
  `word` varchar(20) NOT NULL,
  `weight` double DEFAULT NULL,
  PRIMARY KEY (`invoice`,`word`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO label VALUES (1, 'Late', 0.25e0);
INSERT INTO label VALUES (2, 'a/b', NULL);
CREATE TABLE `restock_outbox` (
  `seq` bigint(20) NOT NULL AUTO_INCREMENT,
  `type` varchar(255) NOT NULL,
  `id` text DEFAULT NULL,
  `op` varchar(255) NOT NULL DEFAULT 'refresh',
  `version` bigint(20) DEFAULT NULL,
  `created_at` bigint(20) NOT NULL DEFAULT (timestampdiff(MICROSECOND,'1970-01-01',utc_timestamp(3)) DIV 1000),
  `leased_until` bigint(20) NOT NULL DEFAULT 0,
  PRIMARY KEY (`seq`)
) ENGINE=InnoDB AUTO_INCREMENT=7 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO restock_outbox VALUES (1, 'invoice', '10', 'update', NULL, 1798372425400, 0);
INSERT INTO restock_outbox VALUES (2, 'invoice', '16', 'create', NULL, 1798372425424, 0);
INSERT INTO restock_outbox VALUES (3, 'invoice', '14', 'delete', NULL, 1798372425447, 0);
INSERT INTO restock_outbox VALUES (4, 'invoice', '13', 'update', NULL, 1798372425472, 0);
INSERT INTO restock_outbox VALUES (5, 'label', '[\"1\",\"Urgent\"]', 'delete', NULL, 1798372425494, 0);
INSERT INTO restock_outbox VALUES (6, 'label', '[\"1\",\"Late\"]', 'create', NULL, 1798372425494, 0);
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_customer_insert_932dfbcd7925`
AFTER INSERT ON `customer` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET new_id = CAST(NEW.`id` + 0 AS CHAR CHARACTER SET utf8mb4);
    IF new_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('customer', new_id, 'create');
    END IF;
  END IF;
END;
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_customer_update_18b157ebd87d`
AFTER UPDATE ON `customer` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET old_id = CAST(OLD.`id` + 0 AS CHAR CHARACTER SET utf8mb4);
    SET new_id = CAST(NEW.`id` + 0 AS CHAR CHARACTER SET utf8mb4);
    IF old_id IS NOT NULL AND NOT (CAST(old_id AS BINARY) <=> CAST(new_id AS BINARY)) THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('customer', old_id, 'delete');
    END IF;
    IF new_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('customer', new_id, IF(CAST(old_id AS BINARY) <=> CAST(new_id AS BINARY), 'update', 'create'));
    END IF;
  END IF;
END;
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_customer_delete_5815d409d508`
AFTER DELETE ON `customer` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET old_id = CAST(OLD.`id` + 0 AS CHAR CHARACTER SET utf8mb4);
    IF old_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('customer', old_id, 'delete');
    END IF;
  END IF;
END;
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_invoice_insert_42f8266168ad`
AFTER INSERT ON `invoice` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET new_id = CAST(NEW.`id` + 0 AS CHAR CHARACTER SET utf8mb4);
    IF new_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('invoice', new_id, 'create');
    END IF;
  END IF;
END;
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_invoice_update_826cb4e7f5eb`
AFTER UPDATE ON `invoice` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET old_id = CAST(OLD.`id` + 0 AS CHAR CHARACTER SET utf8mb4);
    SET new_id = CAST(NEW.`id` + 0 AS CHAR CHARACTER SET utf8mb4);
    IF old_id IS NOT NULL AND NOT (CAST(old_id AS BINARY) <=> CAST(new_id AS BINARY)) THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('invoice', old_id, 'delete');
    END IF;
    IF new_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('invoice', new_id, IF(CAST(old_id AS BINARY) <=> CAST(new_id AS BINARY), 'update', 'create'));
    END IF;
  END IF;
END;
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_invoice_delete_111f198083a7`
AFTER DELETE ON `invoice` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET old_id = CAST(OLD.`id` + 0 AS CHAR CHARACTER SET utf8mb4);
    IF old_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('invoice', old_id, 'delete');
    END IF;
  END IF;
END;
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_invoice_line_insert_979499652f73`
AFTER INSERT ON `invoice_line` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET new_id = CAST(NEW.`invoice` + 0 AS CHAR CHARACTER SET utf8mb4);
    IF new_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('invoice', new_id, 'update');
    END IF;
  END IF;
END;
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_invoice_line_update_f53dda429632`
AFTER UPDATE ON `invoice_line` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET old_id = CAST(OLD.`invoice` + 0 AS CHAR CHARACTER SET utf8mb4);
    SET new_id = CAST(NEW.`invoice` + 0 AS CHAR CHARACTER SET utf8mb4);
    IF old_id IS NOT NULL AND NOT (CAST(old_id AS BINARY) <=> CAST(new_id AS BINARY)) THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('invoice', old_id, 'update');
    END IF;
    IF new_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('invoice', new_id, IF(CAST(old_id AS BINARY) <=> CAST(new_id AS BINARY), 'update', 'update'));
    END IF;
  END IF;
END;
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_invoice_line_delete_2aaf444be291`
AFTER DELETE ON `invoice_line` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET old_id = CAST(OLD.`invoice` + 0 AS CHAR CHARACTER SET utf8mb4);
    IF old_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('invoice', old_id, 'update');
    END IF;
  END IF;
END;
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_label_insert_f3dd7c4a1bdc`
AFTER INSERT ON `label` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET new_id = CONCAT('[', JSON_QUOTE(CAST(NEW.`invoice` + 0 AS CHAR CHARACTER SET utf8mb4)), ',', JSON_QUOTE(CAST(NEW.`word` AS CHAR CHARACTER SET utf8mb4)), ']');
    IF new_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('label', new_id, 'create');
    END IF;
  END IF;
END;
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_label_update_fe475e28ff0d`
AFTER UPDATE ON `label` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET old_id = CONCAT('[', JSON_QUOTE(CAST(OLD.`invoice` + 0 AS CHAR CHARACTER SET utf8mb4)), ',', JSON_QUOTE(CAST(OLD.`word` AS CHAR CHARACTER SET utf8mb4)), ']');
    SET new_id = CONCAT('[', JSON_QUOTE(CAST(NEW.`invoice` + 0 AS CHAR CHARACTER SET utf8mb4)), ',', JSON_QUOTE(CAST(NEW.`word` AS CHAR CHARACTER SET utf8mb4)), ']');
    IF old_id IS NOT NULL AND NOT (CAST(old_id AS BINARY) <=> CAST(new_id AS BINARY)) THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('label', old_id, 'delete');
    END IF;
    IF new_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('label', new_id, IF(CAST(old_id AS BINARY) <=> CAST(new_id AS BINARY), 'update', 'create'));
    END IF;
  END IF;
END;
SET sql_mode = 'STRICT_TRANS_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_CREATE_USER,NO_ENGINE_SUBSTITUTION';
CREATE TRIGGER IF NOT EXISTS `restock_capture_label_delete_29cd78423c1b`
AFTER DELETE ON `label` FOR EACH ROW
BEGIN
  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;
  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN
    SET old_id = CONCAT('[', JSON_QUOTE(CAST(OLD.`invoice` + 0 AS CHAR CHARACTER SET utf8mb4)), ',', JSON_QUOTE(CAST(OLD.`word` AS CHAR CHARACTER SET utf8mb4)), ']');
    IF old_id IS NOT NULL THEN
      INSERT INTO `restock_outbox` (type, id, op) VALUES ('label', old_id, 'delete');
    END IF;
  END IF;
END;
