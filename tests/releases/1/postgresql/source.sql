SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE FUNCTION public.restock_capture_customer_delete_065469afe343() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'customer', id, 'delete' FROM (SELECT ((r."id"::text) COLLATE "C") FROM old_rows r) changed (id) WHERE id IS NOT NULL;
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_customer_insert_6e447d4532c6() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'customer', id, 'create' FROM (SELECT ((r."id"::text) COLLATE "C") FROM new_rows r) changed (id) WHERE id IS NOT NULL;
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_customer_truncate_07ad53b24bb4() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'customer', NULL, 'resync';
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_customer_update_2a1d437826ec() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'customer', id, CASE WHEN bool_and(is_new) THEN 'create' WHEN bool_or(is_new) THEN 'update' ELSE 'delete' END
  FROM (SELECT ((r."id"::text) COLLATE "C"), false FROM old_rows r
        UNION ALL SELECT ((r."id"::text) COLLATE "C"), true FROM new_rows r) changed (id, is_new)
  WHERE id IS NOT NULL GROUP BY id;
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_invoice_delete_3d9b6a5032eb() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'invoice', id, 'delete' FROM (SELECT ((r."id"::text) COLLATE "C") FROM old_rows r) changed (id) WHERE id IS NOT NULL;
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_invoice_insert_06d97567da2d() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'invoice', id, 'create' FROM (SELECT ((r."id"::text) COLLATE "C") FROM new_rows r) changed (id) WHERE id IS NOT NULL;
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_invoice_line_delete_b3359e6b7647() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'invoice', id, 'update' FROM (SELECT ((r."invoice"::text) COLLATE "C") FROM old_rows r) changed (id) WHERE id IS NOT NULL GROUP BY id;
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_invoice_line_insert_59f8264f469f() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'invoice', id, 'update' FROM (SELECT ((r."invoice"::text) COLLATE "C") FROM new_rows r) changed (id) WHERE id IS NOT NULL GROUP BY id;
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_invoice_line_truncate_6c883b9a8227() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'invoice', NULL, 'resync';
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_invoice_line_update_ba904cdbb7ee() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'invoice', id, CASE WHEN bool_and(is_new) THEN 'update' WHEN bool_or(is_new) THEN 'update' ELSE 'update' END
  FROM (SELECT ((r."invoice"::text) COLLATE "C"), false FROM old_rows r
        UNION ALL SELECT ((r."invoice"::text) COLLATE "C"), true FROM new_rows r) changed (id, is_new)
  WHERE id IS NOT NULL GROUP BY id;
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_invoice_truncate_75ac8ea7c7ab() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'invoice', NULL, 'resync';
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_invoice_update_4b87bd378882() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'invoice', id, CASE WHEN bool_and(is_new) THEN 'create' WHEN bool_or(is_new) THEN 'update' ELSE 'delete' END
  FROM (SELECT ((r."id"::text) COLLATE "C"), false FROM old_rows r
        UNION ALL SELECT ((r."id"::text) COLLATE "C"), true FROM new_rows r) changed (id, is_new)
  WHERE id IS NOT NULL GROUP BY id;
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_label_delete_015dadc6993f() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'label', id, 'delete' FROM (SELECT (('[' || to_json(r."invoice"::text)::text || ',' || to_json(r."word"::text)::text || ']') COLLATE "C") FROM old_rows r) changed (id) WHERE id IS NOT NULL;
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_label_insert_1564f13210fb() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'label', id, 'create' FROM (SELECT (('[' || to_json(r."invoice"::text)::text || ',' || to_json(r."word"::text)::text || ']') COLLATE "C") FROM new_rows r) changed (id) WHERE id IS NOT NULL;
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_label_truncate_02ff8ad99fcc() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'label', NULL, 'resync';
  RETURN NULL;
END
$$;
CREATE FUNCTION public.restock_capture_label_update_84d370c1b1c7() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
#variable_conflict use_column
BEGIN
  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;
  INSERT INTO "public"."restock_outbox" (type, id, op)
  SELECT 'label', id, CASE WHEN bool_and(is_new) THEN 'create' WHEN bool_or(is_new) THEN 'update' ELSE 'delete' END
  FROM (SELECT (('[' || to_json(r."invoice"::text)::text || ',' || to_json(r."word"::text)::text || ']') COLLATE "C"), false FROM old_rows r
        UNION ALL SELECT (('[' || to_json(r."invoice"::text)::text || ',' || to_json(r."word"::text)::text || ']') COLLATE "C"), true FROM new_rows r) changed (id, is_new)
  WHERE id IS NOT NULL GROUP BY id;
  RETURN NULL;
END
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.customer (
    id integer NOT NULL,
    name character varying(40)
);
CREATE TABLE public.invoice (
    id integer NOT NULL,
    version integer NOT NULL,
    customer integer,
    country character varying(20),
    total numeric(10,2),
    due date,
    paid boolean,
    card character varying(20)
);
CREATE TABLE public.invoice_line (
    id integer NOT NULL,
    invoice integer NOT NULL,
    quantity integer
);
CREATE TABLE public.label (
    invoice integer NOT NULL,
    word character varying(20) NOT NULL,
    weight double precision
);
CREATE TABLE public.restock_outbox (
    seq bigint NOT NULL,
    type character varying(255) NOT NULL,
    id text,
    op character varying(255) DEFAULT 'refresh'::character varying NOT NULL,
    version bigint,
    created_at bigint DEFAULT ((date_part('epoch'::text, clock_timestamp()) * (1000)::double precision))::bigint NOT NULL,
    leased_until bigint DEFAULT 0 NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', vacuum_truncate='false');
ALTER TABLE public.restock_outbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.restock_outbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO public.customer VALUES (2, 'Café Ø');
INSERT INTO public.customer VALUES (1, 'Renamed');
INSERT INTO public.invoice VALUES (13, 1, 2, 'Norge', 13.50, '2024-01-31', false, '4111');
INSERT INTO public.invoice VALUES (15, 1, 2, 'Norge', 15.50, '2024-01-31', false, '4111');
INSERT INTO public.invoice VALUES (1, 2, 2, 'Norge', 2.50, '2024-01-31', false, '4111');
INSERT INTO public.invoice VALUES (2, 2, 1, 'Norge', 3.50, '2024-01-31', true, '4111');
INSERT INTO public.invoice VALUES (3, 2, 2, 'Norge', 4.50, '2024-01-31', false, '4111');
INSERT INTO public.invoice VALUES (4, 2, 1, 'Norge', 5.50, '2024-01-31', true, '4111');
INSERT INTO public.invoice VALUES (5, 2, 2, 'Norge', 6.50, '2024-01-31', false, '4111');
INSERT INTO public.invoice VALUES (6, 2, 1, 'Norge', 7.50, '2024-01-31', true, '4111');
INSERT INTO public.invoice VALUES (7, 2, 2, 'Norge', 8.50, '2024-01-31', false, '4111');
INSERT INTO public.invoice VALUES (8, 2, 1, 'Norge', 9.50, '2024-01-31', true, '4111');
INSERT INTO public.invoice VALUES (9, 2, 2, 'Norge', 10.50, '2024-01-31', false, '4111');
INSERT INTO public.invoice VALUES (11, 2, 2, 'Norge', 12.50, '2024-01-31', false, '4111');
INSERT INTO public.invoice VALUES (12, 2, 1, 'Norge', 13.50, '2024-01-31', true, '4111');
INSERT INTO public.invoice VALUES (10, 2, 1, 'Norge', 10.50, '2024-01-31', false, '4111');
INSERT INTO public.invoice VALUES (16, 1, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.invoice_line VALUES (1, 15, 2);
INSERT INTO public.invoice_line VALUES (2, 15, 1);
INSERT INTO public.invoice_line VALUES (3, 13, 5);
INSERT INTO public.invoice_line VALUES (4, 13, 1);
INSERT INTO public.label VALUES (2, 'a/b', NULL);
INSERT INTO public.label VALUES (1, 'Late', 0.25);
INSERT INTO public.restock_outbox OVERRIDING SYSTEM VALUE VALUES (1, 'invoice', '10', 'update', NULL, 1798372356640, 0);
INSERT INTO public.restock_outbox OVERRIDING SYSTEM VALUE VALUES (2, 'invoice', '16', 'create', NULL, 1798372356649, 0);
INSERT INTO public.restock_outbox OVERRIDING SYSTEM VALUE VALUES (3, 'invoice', '14', 'delete', NULL, 1798372356657, 0);
INSERT INTO public.restock_outbox OVERRIDING SYSTEM VALUE VALUES (4, 'invoice', '13', 'update', NULL, 1798372356668, 0);
INSERT INTO public.restock_outbox OVERRIDING SYSTEM VALUE VALUES (5, 'label', '["1","Urgent"]', 'delete', NULL, 1798372356676, 0);
INSERT INTO public.restock_outbox OVERRIDING SYSTEM VALUE VALUES (6, 'label', '["1","Late"]', 'create', NULL, 1798372356676, 0);
SELECT pg_catalog.setval('public.restock_outbox_seq_seq', 6, true);
ALTER TABLE ONLY public.customer
    ADD CONSTRAINT customer_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.invoice_line
    ADD CONSTRAINT invoice_line_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.invoice
    ADD CONSTRAINT invoice_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.label
    ADD CONSTRAINT label_pkey PRIMARY KEY (invoice, word);
ALTER TABLE ONLY public.restock_outbox
    ADD CONSTRAINT restock_outbox_pkey PRIMARY KEY (seq);
CREATE TRIGGER restock_capture_customer_delete_065469afe343 AFTER DELETE ON public.customer REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_customer_delete_065469afe343();
CREATE TRIGGER restock_capture_customer_insert_6e447d4532c6 AFTER INSERT ON public.customer REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_customer_insert_6e447d4532c6();
CREATE TRIGGER restock_capture_customer_truncate_07ad53b24bb4 AFTER TRUNCATE ON public.customer FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_customer_truncate_07ad53b24bb4();
CREATE TRIGGER restock_capture_customer_update_2a1d437826ec AFTER UPDATE ON public.customer REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_customer_update_2a1d437826ec();
CREATE TRIGGER restock_capture_invoice_delete_3d9b6a5032eb AFTER DELETE ON public.invoice REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_invoice_delete_3d9b6a5032eb();
CREATE TRIGGER restock_capture_invoice_insert_06d97567da2d AFTER INSERT ON public.invoice REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_invoice_insert_06d97567da2d();
CREATE TRIGGER restock_capture_invoice_line_delete_b3359e6b7647 AFTER DELETE ON public.invoice_line REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_invoice_line_delete_b3359e6b7647();
CREATE TRIGGER restock_capture_invoice_line_insert_59f8264f469f AFTER INSERT ON public.invoice_line REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_invoice_line_insert_59f8264f469f();
CREATE TRIGGER restock_capture_invoice_line_truncate_6c883b9a8227 AFTER TRUNCATE ON public.invoice_line FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_invoice_line_truncate_6c883b9a8227();
CREATE TRIGGER restock_capture_invoice_line_update_ba904cdbb7ee AFTER UPDATE ON public.invoice_line REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_invoice_line_update_ba904cdbb7ee();
CREATE TRIGGER restock_capture_invoice_truncate_75ac8ea7c7ab AFTER TRUNCATE ON public.invoice FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_invoice_truncate_75ac8ea7c7ab();
CREATE TRIGGER restock_capture_invoice_update_4b87bd378882 AFTER UPDATE ON public.invoice REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_invoice_update_4b87bd378882();
CREATE TRIGGER restock_capture_label_delete_015dadc6993f AFTER DELETE ON public.label REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_label_delete_015dadc6993f();
CREATE TRIGGER restock_capture_label_insert_1564f13210fb AFTER INSERT ON public.label REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_label_insert_1564f13210fb();
CREATE TRIGGER restock_capture_label_truncate_02ff8ad99fcc AFTER TRUNCATE ON public.label FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_label_truncate_02ff8ad99fcc();
CREATE TRIGGER restock_capture_label_update_84d370c1b1c7 AFTER UPDATE ON public.label REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION public.restock_capture_label_update_84d370c1b1c7();
REVOKE ALL ON FUNCTION public.restock_capture_customer_delete_065469afe343() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_customer_insert_6e447d4532c6() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_customer_truncate_07ad53b24bb4() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_customer_update_2a1d437826ec() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_invoice_delete_3d9b6a5032eb() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_invoice_insert_06d97567da2d() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_invoice_line_delete_b3359e6b7647() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_invoice_line_insert_59f8264f469f() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_invoice_line_truncate_6c883b9a8227() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_invoice_line_update_ba904cdbb7ee() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_invoice_truncate_75ac8ea7c7ab() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_invoice_update_4b87bd378882() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_label_delete_015dadc6993f() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_label_insert_1564f13210fb() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_label_truncate_02ff8ad99fcc() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.restock_capture_label_update_84d370c1b1c7() FROM PUBLIC;
