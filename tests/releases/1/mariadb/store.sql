CREATE TABLE `restock_migrations` (
  `version_num` varchar(32) NOT NULL,
  PRIMARY KEY (`version_num`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO restock_migrations VALUES ('0001');
CREATE TABLE `restock_objects` (
  `type` varchar(48) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `id` varchar(512) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `version` bigint(20) DEFAULT NULL,
  `document` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
  `applied_at` datetime(6) NOT NULL,
  `restock_invoice_8527b61b2f_46757162a9` bigint(20) GENERATED ALWAYS AS (case when `type` = 'invoice' then case when json_valid(`document`) then case when json_unquote(json_extract(`document`,'$."customer"')) regexp '^-?[0-9]{1,19}\\z' and cast(json_unquote(json_extract(`document`,'$."customer"')) as decimal(19,0)) between -9223372036854775808 and 9223372036854775807 then cast(json_unquote(json_extract(`document`,'$."customer"')) as signed) end end end) VIRTUAL INVISIBLE,
  `restock_invoice_8527b61b2f_a9f3b23dcd` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin GENERATED ALWAYS AS (case when `type` = 'invoice' then case when json_valid(`document`) then if(json_type(json_extract(`document`,'$."country"')) = 'NULL',NULL,convert(json_unquote(json_extract(`document`,'$."country"')) using utf8mb4)) end collate utf8mb4_nopad_bin end) VIRTUAL INVISIBLE,
  `restock_invoice_8527b61b2f_1e4360c2fe` int(10) unsigned GENERATED ALWAYS AS (crc32(case when `type` = 'invoice' then case when json_valid(`document`) then if(json_type(json_extract(`document`,'$."country"')) = 'NULL',NULL,convert(json_unquote(json_extract(`document`,'$."country"')) using utf8mb4)) end collate utf8mb4_nopad_bin end)) VIRTUAL INVISIBLE,
  `restock_invoice_8527b61b2f_0912620e87` decimal(65,30) GENERATED ALWAYS AS (case when `type` = 'invoice' then case when json_valid(`document`) then case when json_unquote(json_extract(`document`,'$."total"')) regexp '^-?[0-9]{1,34}([.][0-9]+)?\\z' then cast(json_unquote(json_extract(`document`,'$."total"')) as decimal(65,30)) end end end) VIRTUAL INVISIBLE,
  PRIMARY KEY (`type`,`id`),
  KEY `restock_invoice_8527b61b2f_3037614764` (`restock_invoice_8527b61b2f_46757162a9`),
  KEY `restock_invoice_8527b61b2f_4328c09687` (`restock_invoice_8527b61b2f_1e4360c2fe`,`restock_invoice_8527b61b2f_0912620e87`),
  KEY `restock_invoice_8527b61b2f_e5606e8f5a` (`restock_invoice_8527b61b2f_a9f3b23dcd`(191))
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO restock_objects VALUES ('customer', '1', NULL, '{\"id\":1,\"name\":\"Corner shop\"}', '2026-12-27 11:52:55.226288');
INSERT INTO restock_objects VALUES ('customer', '2', NULL, '{\"id\":2,\"name\":\"Café Ø\"}', '2026-12-27 11:52:55.226288');
INSERT INTO restock_objects VALUES ('invoice', '1', 1, '{\"id\":1,\"version\":1,\"customer\":2,\"country\":\"Norge\",\"total\":\"1.50\",\"due\":\"2024-01-31\",\"paid\":0,\"lines\":[]}', '2026-12-27 11:52:59.967675');
INSERT INTO restock_objects VALUES ('invoice', '10', 1, '{\"id\":10,\"version\":1,\"customer\":1,\"country\":\"Norge\",\"total\":\"10.50\",\"due\":\"2024-01-31\",\"paid\":1,\"lines\":[]}', '2026-12-27 11:52:55.218718');
INSERT INTO restock_objects VALUES ('invoice', '11', 1, '{\"id\":11,\"version\":1,\"customer\":2,\"country\":\"Norge\",\"total\":\"11.50\",\"due\":\"2024-01-31\",\"paid\":0,\"lines\":[]}', '2026-12-27 11:52:55.218718');
INSERT INTO restock_objects VALUES ('invoice', '12', 1, '{\"id\":12,\"version\":1,\"customer\":1,\"country\":\"Norge\",\"total\":\"12.50\",\"due\":\"2024-01-31\",\"paid\":1,\"lines\":[]}', '2026-12-27 11:52:55.218718');
INSERT INTO restock_objects VALUES ('invoice', '13', 1, '{\"id\":13,\"version\":1,\"customer\":2,\"country\":\"Norge\",\"total\":\"13.50\",\"due\":\"2024-01-31\",\"paid\":0,\"lines\":[{\"id\":3,\"invoice\":13,\"quantity\":5}]}', '2026-12-27 11:52:55.218718');
INSERT INTO restock_objects VALUES ('invoice', '14', 1, '{\"id\":14,\"version\":1,\"customer\":1,\"country\":\"Norge\",\"total\":\"14.50\",\"due\":\"2024-01-31\",\"paid\":1,\"lines\":[]}', '2026-12-27 11:52:55.218718');
INSERT INTO restock_objects VALUES ('invoice', '15', 1, '{\"id\":15,\"version\":1,\"customer\":2,\"country\":\"Norge\",\"total\":\"15.50\",\"due\":\"2024-01-31\",\"paid\":0,\"lines\":[{\"id\":1,\"invoice\":15,\"quantity\":2},{\"id\":2,\"invoice\":15,\"quantity\":1}]}', '2026-12-27 11:52:55.218718');
INSERT INTO restock_objects VALUES ('invoice', '2', 1, '{\"id\":2,\"version\":1,\"customer\":1,\"country\":\"Norge\",\"total\":\"2.50\",\"due\":\"2024-01-31\",\"paid\":1,\"lines\":[]}', '2026-12-27 11:53:02.526157');
INSERT INTO restock_objects VALUES ('invoice', '3', 1, '{\"id\":3,\"version\":1,\"customer\":2,\"country\":\"Norge\",\"total\":\"3.50\",\"due\":\"2024-01-31\",\"paid\":0,\"lines\":[]}', '2026-12-27 11:53:09.582693');
INSERT INTO restock_objects VALUES ('invoice', '4', 1, '{\"id\":4,\"version\":1,\"customer\":1,\"country\":\"Norge\",\"total\":\"4.50\",\"due\":\"2024-01-31\",\"paid\":1,\"lines\":[]}', '2026-12-27 11:53:30.760053');
INSERT INTO restock_objects VALUES ('invoice', '5', 1, '{\"id\":5,\"version\":1,\"customer\":2,\"country\":\"Norge\",\"total\":\"5.50\",\"due\":\"2024-01-31\",\"paid\":0,\"lines\":[]}', '2026-12-27 11:53:30.055205');
INSERT INTO restock_objects VALUES ('invoice', '6', 1, '{\"id\":6,\"version\":1,\"customer\":1,\"country\":\"Norge\",\"total\":\"6.50\",\"due\":\"2024-01-31\",\"paid\":1,\"lines\":[]}', '2026-12-27 11:52:55.218718');
INSERT INTO restock_objects VALUES ('invoice', '7', 1, '{\"id\":7,\"version\":1,\"customer\":2,\"country\":\"Norge\",\"total\":\"7.50\",\"due\":\"2024-01-31\",\"paid\":0,\"lines\":[]}', '2026-12-27 11:52:55.218718');
INSERT INTO restock_objects VALUES ('invoice', '8', 1, '{\"id\":8,\"version\":1,\"customer\":1,\"country\":\"Norge\",\"total\":\"8.50\",\"due\":\"2024-01-31\",\"paid\":1,\"lines\":[]}', '2026-12-27 11:52:55.218718');
INSERT INTO restock_objects VALUES ('invoice', '9', 1, '{\"id\":9,\"version\":1,\"customer\":2,\"country\":\"Norge\",\"total\":\"9.50\",\"due\":\"2024-01-31\",\"paid\":0,\"lines\":[]}', '2026-12-27 11:52:55.218718');
INSERT INTO restock_objects VALUES ('label', '[\"1\",\"Urgent\"]', NULL, '{\"invoice\":1,\"word\":\"Urgent\",\"weight\":0.25}', '2026-12-27 11:52:55.235016');
INSERT INTO restock_objects VALUES ('label', '[\"2\",\"a/b\"]', NULL, '{\"invoice\":2,\"word\":\"a/b\",\"weight\":null}', '2026-12-27 11:52:55.235016');
CREATE TABLE `restock_outbound` (
  `seq` bigint(20) NOT NULL AUTO_INCREMENT,
  `part` int(11) NOT NULL,
  `queue` varchar(16) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `record_key` longblob NOT NULL,
  `record_value` longblob DEFAULT NULL,
  PRIMARY KEY (`seq`),
  KEY `restock_outbound_part` (`part`,`seq`)
) ENGINE=InnoDB AUTO_INCREMENT=5 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO restock_outbound VALUES (4, 1, 'dead-letters', X'66303932383537313634323932346132', X'<avro {"dead_letter": {"letter_id": "f0928571642924a2", "reason": "'abc' cannot be a key: column id holds integers from -2147483648 to 2147483647", "attempts": 1, "failed_at": 1798372409021, "origin": {"restock.Origin": {"topic": "<prefix>.cache-messages", "partition": 1, "offset": 5}}, "replica": {"string": "default"}, "type": {"string": "invoice"}, "id": {"string": "abc"}, "op": {"string": "update"}, "version": {"long": 2}, "record_key": null, "record_value": null, "truncated": false}}>');
CREATE TABLE `restock_partitions` (
  `part` int(11) NOT NULL,
  `stamp` bigint(20) NOT NULL,
  `position` bigint(20) NOT NULL,
  `seen` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
  PRIMARY KEY (`part`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO restock_partitions VALUES (0, 6505287159611263310, 2, '{\"<id of cache-messages>/0\":3}');
INSERT INTO restock_partitions VALUES (1, 205700612759395294, 5, '{\"<id of cache-messages>/1\":5}');
CREATE TABLE `restock_refreshes` (
  `seq` bigint(20) NOT NULL AUTO_INCREMENT,
  `part` int(11) NOT NULL,
  `type` varchar(48) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `id` varchar(512) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  PRIMARY KEY (`seq`),
  KEY `restock_refreshes_part` (`part`,`seq`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `restock_replica` (
  `one` int(11) NOT NULL,
  `name` varchar(64) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `store_id` varchar(64) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `topic_id` varchar(64) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `partitions` int(11) NOT NULL,
  `input_topics` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
  `filled` tinyint(1) NOT NULL,
  `verified_at` bigint(20) NOT NULL,
  `drift` bigint(20) NOT NULL,
  PRIMARY KEY (`one`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO restock_replica VALUES (1, 'default', 'a2033d8b04c79533', '<id of batches>', 2, '{\"<prefix>.cache-messages\":\"<id of cache-messages>\"}', 1, 1798372374819, 0);
CREATE TABLE `restock_scans` (
  `seq` bigint(20) NOT NULL AUTO_INCREMENT,
  `type` varchar(48) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `reason` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
  `due_at` bigint(20) NOT NULL,
  `resume_at` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL,
  PRIMARY KEY (`seq`)
) ENGINE=InnoDB AUTO_INCREMENT=7 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO restock_scans VALUES (2, 'invoice', 'second scan after: the type is new', 1798398000000, NULL);
INSERT INTO restock_scans VALUES (4, 'customer', 'second scan after: the type is new', 1798398000000, NULL);
INSERT INTO restock_scans VALUES (6, 'label', 'second scan after: the type is new', 1798398000000, NULL);
CREATE TABLE `restock_spellings` (
  `type` varchar(48) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `id` varchar(512) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `folded` varchar(512) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  PRIMARY KEY (`type`,`id`),
  KEY `restock_spellings_folded` (`type`,`folded`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO restock_spellings VALUES ('label', '[\"1\",\"Urgent\"]', '[\"1\",\"urgent\"]');
CREATE TABLE `restock_types` (
  `name` varchar(48) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `definition` varchar(64) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `fingerprint` varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `shape` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO restock_types VALUES ('customer', '7d1f180e423a570d', '751a5227cb95f881', '{\"definition\":\"7d1f180e423a570d\",\"fingerprint\":\"751a5227cb95f881\",\"shape\":{\"type\":\"customer\",\"key\":[\"id\"],\"fields\":{\"id\":\"integer\",\"name\":\"text\"},\"children\":{},\"loose_key\":false,\"fingerprint\":\"751a5227cb95f881\"},\"indexes\":[],\"built\":{\"type\":\"customer\",\"fields\":{\"id\":\"integer\",\"name\":\"text\"},\"indexes\":[]},\"written\":[[\"name\"],[\"id\"]],\"withheld\":[],\"implied\":[],\"unfilled\":[]}');
INSERT INTO restock_types VALUES ('invoice', '08fcc421a3f9fc7f', 'd8c77475936b2ef4', '{\"definition\":\"08fcc421a3f9fc7f\",\"fingerprint\":\"d8c77475936b2ef4\",\"shape\":{\"type\":\"invoice\",\"key\":[\"id\"],\"fields\":{\"id\":\"integer\",\"version\":\"integer\",\"customer\":\"integer\",\"country\":\"text\",\"total\":\"decimal\",\"due\":\"date\",\"paid\":\"integer\",\"lines\":\"json\"},\"children\":{\"lines\":[\"id\",\"invoice\",\"quantity\"]},\"loose_key\":false,\"fingerprint\":\"d8c77475936b2ef4\"},\"indexes\":[[\"customer\"],[\"country\",\"total\"]],\"built\":{\"type\":\"invoice\",\"fields\":{\"id\":\"integer\",\"version\":\"integer\",\"customer\":\"integer\",\"country\":\"text\",\"total\":\"decimal\",\"due\":\"date\",\"paid\":\"integer\",\"lines\":\"json\"},\"indexes\":[[\"customer\"],[\"country\",\"total\"]]},\"written\":[[\"id\"],[\"lines\",\"invoice\"],[\"paid\"],[\"lines\",\"quantity\"],[\"lines\",\"id\"],[\"total\"],[\"country\"],[\"customer\"],[\"version\"],[\"due\"],[\"lines\"]],\"withheld\":[],\"implied\":[],\"unfilled\":[]}');
INSERT INTO restock_types VALUES ('label', 'b7c78c5c1295f3c2', 'e1f590eaaa93bc76', '{\"definition\":\"b7c78c5c1295f3c2\",\"fingerprint\":\"e1f590eaaa93bc76\",\"shape\":{\"type\":\"label\",\"key\":[\"invoice\",\"word\"],\"fields\":{\"invoice\":\"integer\",\"word\":\"text\",\"weight\":\"float\"},\"children\":{},\"loose_key\":true,\"fingerprint\":\"e1f590eaaa93bc76\"},\"indexes\":[],\"built\":{\"type\":\"label\",\"fields\":{\"invoice\":\"integer\",\"word\":\"text\",\"weight\":\"float\"},\"indexes\":[]},\"written\":[[\"weight\"],[\"word\"],[\"invoice\"]],\"withheld\":[],\"implied\":[],\"unfilled\":[]}');
CREATE TABLE `restock_waiting` (
  `type` varchar(48) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `id` varchar(512) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `part` int(11) NOT NULL,
  `op` varchar(16) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `version` bigint(20) DEFAULT NULL,
  `committed` tinyint(1) NOT NULL,
  `state` varchar(16) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `since` bigint(20) NOT NULL,
  `due_at` bigint(20) DEFAULT NULL,
  `batch_offset` bigint(20) NOT NULL,
  `origin_topic` varchar(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `origin_partition` int(11) DEFAULT NULL,
  `origin_offset` bigint(20) DEFAULT NULL,
  `looks` int(11) NOT NULL,
  `round` int(11) NOT NULL,
  `attempts` int(11) NOT NULL,
  `settle_after` bigint(20) NOT NULL,
  `watch_until` bigint(20) NOT NULL,
  `reason` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
  `lettered` tinyint(1) NOT NULL,
  PRIMARY KEY (`type`,`id`),
  KEY `restock_waiting_due` (`part`,`due_at`),
  KEY `restock_waiting_state` (`state`,`part`,`since`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO restock_waiting VALUES ('customer', '1', 0, 'refresh', NULL, 0, 'looking', 1798372405660, 1798372411669, 1, '<prefix>.cache-messages', 0, 3, 0, 0, 0, 0, 0, 'types.customer: the source has no table customer that this user can see. Did you mean customer_away? Correct `table` or `schema`, or grant SELECT on it.', 0);
INSERT INTO restock_waiting VALUES ('invoice', '1', 0, 'update', 2, 0, 'dead', 1798372379852, NULL, 0, '<prefix>.cache-messages', 0, 0, 0, 0, 1, 0, 0, 'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed', 1);
INSERT INTO restock_waiting VALUES ('invoice', '2', 1, 'update', 2, 0, 'dead', 1798372382420, NULL, 0, '<prefix>.cache-messages', 1, 0, 0, 0, 1, 0, 0, 'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed', 1);
INSERT INTO restock_waiting VALUES ('invoice', '3', 1, 'update', 2, 0, 'parked', 1798372389477, 1798376019579, 1, '<prefix>.cache-messages', 1, 1, 0, 1, 1, 0, 0, 'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed', 0);
INSERT INTO restock_waiting VALUES ('invoice', '4', 1, 'update', 2, 0, 'looking', 1798372400696, 1798372410855, 2, '<prefix>.cache-messages', 1, 2, 99, 0, 0, 0, 0, 'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed', 0);
INSERT INTO restock_waiting VALUES ('invoice', '5', 1, 'refresh', NULL, 0, 'watched', 1798372403719, 1798372416439, 3, '<prefix>.cache-messages', 1, 4, 6, 0, 0, 0, 1798382403719, '', 0);
INSERT INTO restock_waiting VALUES ('invoice', 'abc', 1, 'update', 2, 0, 'dead', 1798372409021, NULL, 4, '<prefix>.cache-messages', 1, 5, 0, 0, 1, 0, 0, '\'abc\' cannot be a key: column id holds integers from -2147483648 to 2147483647', 1);
CREATE TABLE `restock_workers` (
  `id` varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `beat` bigint(20) NOT NULL,
  `seen_at` bigint(20) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO restock_workers VALUES ('worker-5', 7, 1798372410615);
CREATE ALGORITHM=MERGE SQL SECURITY DEFINER VIEW `replica_customer` AS select `restock_objects`.`id` AS `restock_id`,case when json_valid(`restock_objects`.`document`) then case when json_unquote(json_extract(`restock_objects`.`document`,'$."id"')) regexp '^-?[0-9]{1,19}\\z' and cast(json_unquote(json_extract(`restock_objects`.`document`,'$."id"')) as decimal(19,0)) between -9223372036854775808 and 9223372036854775807 then cast(json_unquote(json_extract(`restock_objects`.`document`,'$."id"')) as signed) end end AS `id`,case when json_valid(`restock_objects`.`document`) then if(json_type(json_extract(`restock_objects`.`document`,'$."name"')) = 'NULL',NULL,convert(json_unquote(json_extract(`restock_objects`.`document`,'$."name"')) using utf8mb4)) end collate utf8mb4_nopad_bin AS `name` from `restock_objects` where `restock_objects`.`type` = 'customer';
CREATE ALGORITHM=MERGE SQL SECURITY DEFINER VIEW `replica_invoice` AS select `restock_objects`.`id` AS `restock_id`,case when json_valid(`restock_objects`.`document`) then case when json_unquote(json_extract(`restock_objects`.`document`,'$."id"')) regexp '^-?[0-9]{1,19}\\z' and cast(json_unquote(json_extract(`restock_objects`.`document`,'$."id"')) as decimal(19,0)) between -9223372036854775808 and 9223372036854775807 then cast(json_unquote(json_extract(`restock_objects`.`document`,'$."id"')) as signed) end end AS `id`,case when json_valid(`restock_objects`.`document`) then case when json_unquote(json_extract(`restock_objects`.`document`,'$."version"')) regexp '^-?[0-9]{1,19}\\z' and cast(json_unquote(json_extract(`restock_objects`.`document`,'$."version"')) as decimal(19,0)) between -9223372036854775808 and 9223372036854775807 then cast(json_unquote(json_extract(`restock_objects`.`document`,'$."version"')) as signed) end end AS `version`,`restock_objects`.`restock_invoice_8527b61b2f_46757162a9` AS `customer`,`restock_objects`.`restock_invoice_8527b61b2f_a9f3b23dcd` AS `country`,`restock_objects`.`restock_invoice_8527b61b2f_0912620e87` AS `total`,case when json_valid(`restock_objects`.`document`) then case when json_unquote(json_extract(`restock_objects`.`document`,'$."due"')) regexp '^(?!0000)([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)\\z' then cast(json_unquote(json_extract(`restock_objects`.`document`,'$."due"')) as date) end end AS `due`,case when json_valid(`restock_objects`.`document`) then case when json_unquote(json_extract(`restock_objects`.`document`,'$."paid"')) regexp '^-?[0-9]{1,19}\\z' and cast(json_unquote(json_extract(`restock_objects`.`document`,'$."paid"')) as decimal(19,0)) between -9223372036854775808 and 9223372036854775807 then cast(json_unquote(json_extract(`restock_objects`.`document`,'$."paid"')) as signed) end end AS `paid`,case when json_valid(`restock_objects`.`document`) then if(json_type(json_extract(`restock_objects`.`document`,'$."lines"')) = 'NULL',NULL,convert(json_extract(`restock_objects`.`document`,'$."lines"') using utf8mb4)) end collate utf8mb4_nopad_bin AS `lines` from `restock_objects` where `restock_objects`.`type` = 'invoice';
CREATE ALGORITHM=MERGE SQL SECURITY DEFINER VIEW `replica_label` AS select `restock_objects`.`id` AS `restock_id`,case when json_valid(`restock_objects`.`document`) then case when json_unquote(json_extract(`restock_objects`.`document`,'$."invoice"')) regexp '^-?[0-9]{1,19}\\z' and cast(json_unquote(json_extract(`restock_objects`.`document`,'$."invoice"')) as decimal(19,0)) between -9223372036854775808 and 9223372036854775807 then cast(json_unquote(json_extract(`restock_objects`.`document`,'$."invoice"')) as signed) end end AS `invoice`,case when json_valid(`restock_objects`.`document`) then if(json_type(json_extract(`restock_objects`.`document`,'$."word"')) = 'NULL',NULL,convert(json_unquote(json_extract(`restock_objects`.`document`,'$."word"')) using utf8mb4)) end collate utf8mb4_nopad_bin AS `word`,case when json_valid(`restock_objects`.`document`) then case when json_unquote(json_extract(`restock_objects`.`document`,'$."weight"')) regexp '^-?([0-9]{1,34}([.][0-9]+)?|[0-9]([.][0-9]+)?e(-[0-9]{1,3}|[+]?([12]?[0-9]{1,2}|30[0-7]))|1([.]([0-6][0-9]*|7([0-8][0-9]*)?|7976931348623157))?e[+]?308)\\z' then cast(json_unquote(json_extract(`restock_objects`.`document`,'$."weight"')) as double) end end AS `weight` from `restock_objects` where `restock_objects`.`type` = 'label';
