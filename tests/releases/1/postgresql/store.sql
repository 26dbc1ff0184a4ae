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
CREATE FUNCTION public.restock_date(value text) RETURNS date
    LANGUAGE plpgsql IMMUTABLE STRICT
    SET "TimeZone" TO 'UTC'
    AS $_$
BEGIN
    RETURN CASE WHEN value ~* '^([0-9]{4,}-|-?infinity$)' THEN value::date END;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $_$;
CREATE FUNCTION public.restock_float8(value text) RETURNS double precision
    LANGUAGE plpgsql IMMUTABLE STRICT
    SET "TimeZone" TO 'UTC'
    AS $$
BEGIN
    RETURN CASE WHEN value ~* '^' THEN value::float8 END;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.restock_objects (
    type character varying(48) NOT NULL COLLATE pg_catalog."C",
    id character varying(512) NOT NULL COLLATE pg_catalog."C",
    version bigint,
    document jsonb NOT NULL,
    applied_at timestamp with time zone NOT NULL
);
CREATE VIEW public.replica_customer AS
 SELECT (restock_objects.id)::text AS restock_id,
        CASE
            WHEN ((restock_objects.document ->> 'id'::text) ~ '^-?[0-9]{1,19}$'::text) THEN
            CASE
                WHEN ((((restock_objects.document ->> 'id'::text))::numeric >= ('-9223372036854775808'::bigint)::numeric) AND (((restock_objects.document ->> 'id'::text))::numeric <= ('9223372036854775807'::bigint)::numeric)) THEN ((restock_objects.document ->> 'id'::text))::bigint
                ELSE NULL::bigint
            END
            ELSE NULL::bigint
        END AS id,
    (restock_objects.document ->> 'name'::text) AS name
   FROM public.restock_objects
  WHERE ((restock_objects.type)::text = 'customer'::text);
CREATE VIEW public.replica_invoice AS
 SELECT (restock_objects.id)::text AS restock_id,
        CASE
            WHEN ((restock_objects.document ->> 'id'::text) ~ '^-?[0-9]{1,19}$'::text) THEN
            CASE
                WHEN ((((restock_objects.document ->> 'id'::text))::numeric >= ('-9223372036854775808'::bigint)::numeric) AND (((restock_objects.document ->> 'id'::text))::numeric <= ('9223372036854775807'::bigint)::numeric)) THEN ((restock_objects.document ->> 'id'::text))::bigint
                ELSE NULL::bigint
            END
            ELSE NULL::bigint
        END AS id,
        CASE
            WHEN ((restock_objects.document ->> 'version'::text) ~ '^-?[0-9]{1,19}$'::text) THEN
            CASE
                WHEN ((((restock_objects.document ->> 'version'::text))::numeric >= ('-9223372036854775808'::bigint)::numeric) AND (((restock_objects.document ->> 'version'::text))::numeric <= ('9223372036854775807'::bigint)::numeric)) THEN ((restock_objects.document ->> 'version'::text))::bigint
                ELSE NULL::bigint
            END
            ELSE NULL::bigint
        END AS version,
        CASE
            WHEN ((restock_objects.document ->> 'customer'::text) ~ '^-?[0-9]{1,19}$'::text) THEN
            CASE
                WHEN ((((restock_objects.document ->> 'customer'::text))::numeric >= ('-9223372036854775808'::bigint)::numeric) AND (((restock_objects.document ->> 'customer'::text))::numeric <= ('9223372036854775807'::bigint)::numeric)) THEN ((restock_objects.document ->> 'customer'::text))::bigint
                ELSE NULL::bigint
            END
            ELSE NULL::bigint
        END AS customer,
    (restock_objects.document ->> 'country'::text) AS country,
        CASE
            WHEN (((restock_objects.document ->> 'total'::text) ~ '^(-?[0-9]+([.][0-9]+)?|NaN|-?Infinity)$'::text) AND (octet_length((restock_objects.document ->> 'total'::text)) <= 1000)) THEN ((restock_objects.document ->> 'total'::text))::numeric
            ELSE NULL::numeric
        END AS total,
    public.restock_date((restock_objects.document ->> 'due'::text)) AS due,
        CASE
            WHEN ((restock_objects.document ->> 'paid'::text) = ANY (ARRAY['true'::text, '1'::text])) THEN true
            WHEN ((restock_objects.document ->> 'paid'::text) = ANY (ARRAY['false'::text, '0'::text])) THEN false
            ELSE NULL::boolean
        END AS paid,
    NULLIF((restock_objects.document -> 'lines'::text), 'null'::jsonb) AS lines
   FROM public.restock_objects
  WHERE ((restock_objects.type)::text = 'invoice'::text);
CREATE VIEW public.replica_label AS
 SELECT (restock_objects.id)::text AS restock_id,
        CASE
            WHEN ((restock_objects.document ->> 'invoice'::text) ~ '^-?[0-9]{1,19}$'::text) THEN
            CASE
                WHEN ((((restock_objects.document ->> 'invoice'::text))::numeric >= ('-9223372036854775808'::bigint)::numeric) AND (((restock_objects.document ->> 'invoice'::text))::numeric <= ('9223372036854775807'::bigint)::numeric)) THEN ((restock_objects.document ->> 'invoice'::text))::bigint
                ELSE NULL::bigint
            END
            ELSE NULL::bigint
        END AS invoice,
    (restock_objects.document ->> 'word'::text) AS word,
    public.restock_float8((restock_objects.document ->> 'weight'::text)) AS weight
   FROM public.restock_objects
  WHERE ((restock_objects.type)::text = 'label'::text);
CREATE TABLE public.restock_migrations (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.restock_outbound (
    seq bigint NOT NULL,
    part integer NOT NULL,
    queue character varying(16) NOT NULL COLLATE pg_catalog."C",
    record_key bytea NOT NULL,
    record_value bytea
);
CREATE SEQUENCE public.restock_outbound_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.restock_outbound_seq_seq OWNED BY public.restock_outbound.seq;
CREATE TABLE public.restock_partitions (
    part integer NOT NULL,
    stamp bigint NOT NULL,
    "position" bigint NOT NULL,
    seen text NOT NULL
);
CREATE TABLE public.restock_refreshes (
    seq bigint NOT NULL,
    part integer NOT NULL,
    type character varying(48) NOT NULL COLLATE pg_catalog."C",
    id character varying(512) NOT NULL COLLATE pg_catalog."C"
);
CREATE SEQUENCE public.restock_refreshes_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.restock_refreshes_seq_seq OWNED BY public.restock_refreshes.seq;
CREATE TABLE public.restock_replica (
    one integer NOT NULL,
    name character varying(64) NOT NULL COLLATE pg_catalog."C",
    store_id character varying(64) NOT NULL COLLATE pg_catalog."C",
    topic_id character varying(64) NOT NULL COLLATE pg_catalog."C",
    partitions integer NOT NULL,
    input_topics text NOT NULL,
    filled boolean NOT NULL,
    verified_at bigint NOT NULL,
    drift bigint NOT NULL
);
CREATE TABLE public.restock_scans (
    seq bigint NOT NULL,
    type character varying(48) NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL,
    due_at bigint NOT NULL,
    resume_at text
);
CREATE SEQUENCE public.restock_scans_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.restock_scans_seq_seq OWNED BY public.restock_scans.seq;
CREATE TABLE public.restock_spellings (
    type character varying(48) NOT NULL COLLATE pg_catalog."C",
    id character varying(512) NOT NULL COLLATE pg_catalog."C",
    folded character varying(512) NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.restock_types (
    name character varying(48) NOT NULL COLLATE pg_catalog."C",
    definition character varying(64) COLLATE pg_catalog."C",
    fingerprint character varying(128) COLLATE pg_catalog."C",
    shape text
);
CREATE TABLE public.restock_waiting (
    type character varying(48) NOT NULL COLLATE pg_catalog."C",
    id character varying(512) NOT NULL COLLATE pg_catalog."C",
    part integer NOT NULL,
    op character varying(16) NOT NULL COLLATE pg_catalog."C",
    version bigint,
    committed boolean NOT NULL,
    state character varying(16) NOT NULL COLLATE pg_catalog."C",
    since bigint NOT NULL,
    due_at bigint,
    batch_offset bigint NOT NULL,
    origin_topic character varying(255) COLLATE pg_catalog."C",
    origin_partition integer,
    origin_offset bigint,
    looks integer NOT NULL,
    round integer NOT NULL,
    attempts integer NOT NULL,
    settle_after bigint NOT NULL,
    watch_until bigint NOT NULL,
    reason text NOT NULL,
    lettered boolean NOT NULL
);
CREATE TABLE public.restock_workers (
    id character varying(128) NOT NULL COLLATE pg_catalog."C",
    beat bigint NOT NULL,
    seen_at bigint NOT NULL
);
ALTER TABLE ONLY public.restock_outbound ALTER COLUMN seq SET DEFAULT nextval('public.restock_outbound_seq_seq'::regclass);
ALTER TABLE ONLY public.restock_refreshes ALTER COLUMN seq SET DEFAULT nextval('public.restock_refreshes_seq_seq'::regclass);
ALTER TABLE ONLY public.restock_scans ALTER COLUMN seq SET DEFAULT nextval('public.restock_scans_seq_seq'::regclass);
INSERT INTO public.restock_migrations VALUES ('0001');
INSERT INTO public.restock_objects VALUES ('invoice', '6', 1, '{"id": 6, "due": "2024-01-31", "paid": true, "lines": [], "total": "6.50", "country": "Norge", "version": 1, "customer": 1}', '2026-12-27 11:51:44.424841+00');
INSERT INTO public.restock_objects VALUES ('invoice', '7', 1, '{"id": 7, "due": "2024-01-31", "paid": false, "lines": [], "total": "7.50", "country": "Norge", "version": 1, "customer": 2}', '2026-12-27 11:51:44.424841+00');
INSERT INTO public.restock_objects VALUES ('invoice', '8', 1, '{"id": 8, "due": "2024-01-31", "paid": true, "lines": [], "total": "8.50", "country": "Norge", "version": 1, "customer": 1}', '2026-12-27 11:51:44.424841+00');
INSERT INTO public.restock_objects VALUES ('invoice', '9', 1, '{"id": 9, "due": "2024-01-31", "paid": false, "lines": [], "total": "9.50", "country": "Norge", "version": 1, "customer": 2}', '2026-12-27 11:51:44.424841+00');
INSERT INTO public.restock_objects VALUES ('invoice', '10', 1, '{"id": 10, "due": "2024-01-31", "paid": true, "lines": [], "total": "10.50", "country": "Norge", "version": 1, "customer": 1}', '2026-12-27 11:51:44.424841+00');
INSERT INTO public.restock_objects VALUES ('invoice', '11', 1, '{"id": 11, "due": "2024-01-31", "paid": false, "lines": [], "total": "11.50", "country": "Norge", "version": 1, "customer": 2}', '2026-12-27 11:51:44.424841+00');
INSERT INTO public.restock_objects VALUES ('invoice', '12', 1, '{"id": 12, "due": "2024-01-31", "paid": true, "lines": [], "total": "12.50", "country": "Norge", "version": 1, "customer": 1}', '2026-12-27 11:51:44.424841+00');
INSERT INTO public.restock_objects VALUES ('invoice', '13', 1, '{"id": 13, "due": "2024-01-31", "paid": false, "lines": [{"id": 3, "invoice": 13, "quantity": 5}], "total": "13.50", "country": "Norge", "version": 1, "customer": 2}', '2026-12-27 11:51:44.424841+00');
INSERT INTO public.restock_objects VALUES ('invoice', '14', 1, '{"id": 14, "due": "2024-01-31", "paid": true, "lines": [], "total": "14.50", "country": "Norge", "version": 1, "customer": 1}', '2026-12-27 11:51:44.424841+00');
INSERT INTO public.restock_objects VALUES ('invoice', '15', 1, '{"id": 15, "due": "2024-01-31", "paid": false, "lines": [{"id": 1, "invoice": 15, "quantity": 2}, {"id": 2, "invoice": 15, "quantity": 1}], "total": "15.50", "country": "Norge", "version": 1, "customer": 2}', '2026-12-27 11:51:44.424841+00');
INSERT INTO public.restock_objects VALUES ('customer', '1', NULL, '{"id": 1, "name": "Corner shop"}', '2026-12-27 11:51:44.433537+00');
INSERT INTO public.restock_objects VALUES ('customer', '2', NULL, '{"id": 2, "name": "Café Ø"}', '2026-12-27 11:51:44.433537+00');
INSERT INTO public.restock_objects VALUES ('label', '["1","Urgent"]', NULL, '{"word": "Urgent", "weight": 0.25, "invoice": 1}', '2026-12-27 11:51:44.451475+00');
INSERT INTO public.restock_objects VALUES ('label', '["2","a/b"]', NULL, '{"word": "a/b", "weight": null, "invoice": 2}', '2026-12-27 11:51:44.451475+00');
INSERT INTO public.restock_objects VALUES ('invoice', '1', 1, '{"id": 1, "due": "2024-01-31", "paid": false, "lines": [], "total": "1.50", "country": "Norge", "version": 1, "customer": 2}', '2026-12-27 11:51:48.968822+00');
INSERT INTO public.restock_objects VALUES ('invoice', '2', 1, '{"id": 2, "due": "2024-01-31", "paid": true, "lines": [], "total": "2.50", "country": "Norge", "version": 1, "customer": 1}', '2026-12-27 11:51:52.473411+00');
INSERT INTO public.restock_objects VALUES ('invoice', '3', 1, '{"id": 3, "due": "2024-01-31", "paid": false, "lines": [], "total": "3.50", "country": "Norge", "version": 1, "customer": 2}', '2026-12-27 11:51:59.763813+00');
INSERT INTO public.restock_objects VALUES ('invoice', '4', 1, '{"id": 4, "due": "2024-01-31", "paid": true, "lines": [], "total": "4.50", "country": "Norge", "version": 1, "customer": 1}', '2026-12-27 11:52:21.109001+00');
INSERT INTO public.restock_objects VALUES ('invoice', '5', 1, '{"id": 5, "due": "2024-01-31", "paid": false, "lines": [], "total": "5.50", "country": "Norge", "version": 1, "customer": 2}', '2026-12-27 11:52:20.250565+00');
INSERT INTO public.restock_outbound VALUES (4, 1, 'dead-letters', '\x66303932383537313634323932346132', '\x<avro {"dead_letter": {"letter_id": "f0928571642924a2", "reason": "'abc' cannot be a key: column id holds integers from -2147483648 to 2147483647", "attempts": 1, "failed_at": 1798372339916, "origin": {"restock.Origin": {"topic": "<prefix>.cache-messages", "partition": 1, "offset": 5}}, "replica": {"string": "default"}, "type": {"string": "invoice"}, "id": {"string": "abc"}, "op": {"string": "update"}, "version": {"long": 2}, "record_key": null, "record_value": null, "truncated": false}}>');
INSERT INTO public.restock_partitions VALUES (0, 2932054135231852405, 2, '{"<id of cache-messages>/0":3}');
INSERT INTO public.restock_partitions VALUES (1, 8065308762900517373, 5, '{"<id of cache-messages>/1":5}');
INSERT INTO public.restock_replica VALUES (1, 'default', 'b19709afed683d86', '<id of batches>', 2, '{"<prefix>.cache-messages":"<id of cache-messages>"}', true, 1798372304167, 0);
INSERT INTO public.restock_scans VALUES (2, 'invoice', 'second scan after: the type is new', 1798398000000, NULL);
INSERT INTO public.restock_scans VALUES (4, 'customer', 'second scan after: the type is new', 1798398000000, NULL);
INSERT INTO public.restock_scans VALUES (6, 'label', 'second scan after: the type is new', 1798398000000, NULL);
INSERT INTO public.restock_types VALUES ('invoice', '08fcc421a3f9fc7f', '523e234468a8cef1', '{"definition":"08fcc421a3f9fc7f","fingerprint":"523e234468a8cef1","shape":{"type":"invoice","key":["id"],"fields":{"id":"integer","version":"integer","customer":"integer","country":"text","total":"decimal","due":"date","paid":"boolean","lines":"json"},"children":{"lines":["id","invoice","quantity"]},"loose_key":false,"fingerprint":"523e234468a8cef1"},"indexes":[["customer"],["country","total"]],"built":{"type":"invoice","fields":{"id":"integer","version":"integer","customer":"integer","country":"text","total":"decimal","due":"date","paid":"boolean","lines":"json"},"indexes":[["customer"],["country","total"]]},"written":[["lines","invoice"],["paid"],["id"],["due"],["customer"],["lines","id"],["version"],["lines","quantity"],["total"],["country"],["lines"]],"withheld":[],"implied":[],"unfilled":[]}');
INSERT INTO public.restock_types VALUES ('customer', '7d1f180e423a570d', '3fdaef9415e44579', '{"definition":"7d1f180e423a570d","fingerprint":"3fdaef9415e44579","shape":{"type":"customer","key":["id"],"fields":{"id":"integer","name":"text"},"children":{},"loose_key":false,"fingerprint":"3fdaef9415e44579"},"indexes":[],"built":{"type":"customer","fields":{"id":"integer","name":"text"},"indexes":[]},"written":[["name"],["id"]],"withheld":[],"implied":[],"unfilled":[]}');
INSERT INTO public.restock_types VALUES ('label', 'b7c78c5c1295f3c2', 'cb9daef468b4c298', '{"definition":"b7c78c5c1295f3c2","fingerprint":"cb9daef468b4c298","shape":{"type":"label","key":["invoice","word"],"fields":{"invoice":"integer","word":"text","weight":"float"},"children":{},"loose_key":false,"fingerprint":"cb9daef468b4c298"},"indexes":[],"built":{"type":"label","fields":{"invoice":"integer","word":"text","weight":"float"},"indexes":[]},"written":[["weight"],["invoice"],["word"]],"withheld":[],"implied":[],"unfilled":[]}');
INSERT INTO public.restock_waiting VALUES ('invoice', '1', 0, 'update', 2, false, 'dead', 1798372308859, NULL, 0, '<prefix>.cache-messages', 0, 0, 0, 0, 1, 0, 0, 'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed', true);
INSERT INTO public.restock_waiting VALUES ('invoice', '2', 1, 'update', 2, false, 'dead', 1798372312364, NULL, 0, '<prefix>.cache-messages', 1, 0, 0, 0, 1, 0, 0, 'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed', true);
INSERT INTO public.restock_waiting VALUES ('invoice', '3', 1, 'update', 2, false, 'parked', 1798372319657, 1798375949758, 1, '<prefix>.cache-messages', 1, 1, 0, 1, 1, 0, 0, 'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed', false);
INSERT INTO public.restock_waiting VALUES ('invoice', 'abc', 1, 'update', 2, false, 'dead', 1798372339916, NULL, 4, '<prefix>.cache-messages', 1, 5, 0, 0, 1, 0, 0, '''abc'' cannot be a key: column id holds integers from -2147483648 to 2147483647', true);
INSERT INTO public.restock_waiting VALUES ('invoice', '5', 1, 'refresh', NULL, false, 'watched', 1798372333931, 1798372346643, 3, '<prefix>.cache-messages', 1, 4, 6, 0, 0, 0, 1798382333931, '', false);
INSERT INTO public.restock_waiting VALUES ('customer', '1', 0, 'refresh', NULL, false, 'looking', 1798372336635, 1798372342641, 1, '<prefix>.cache-messages', 0, 3, 0, 0, 0, 0, 0, 'types.customer: the source has no table customer that this user can see. Did you mean customer_away? Correct `table` or `schema`, or grant SELECT on it.', false);
INSERT INTO public.restock_waiting VALUES ('invoice', '4', 1, 'update', 2, false, 'looking', 1798372331060, 1798372341202, 2, '<prefix>.cache-messages', 1, 2, 99, 0, 0, 0, 0, 'version 2 never appeared, the row is at 1: the change was rolled back, or has not committed', false);
INSERT INTO public.restock_workers VALUES ('worker-5', 6, 1798372339344);
SELECT pg_catalog.setval('public.restock_outbound_seq_seq', 4, true);
SELECT pg_catalog.setval('public.restock_refreshes_seq_seq', 1, false);
SELECT pg_catalog.setval('public.restock_scans_seq_seq', 6, true);
ALTER TABLE ONLY public.restock_migrations
    ADD CONSTRAINT restock_migrations_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.restock_objects
    ADD CONSTRAINT restock_objects_pkey PRIMARY KEY (type, id);
ALTER TABLE ONLY public.restock_outbound
    ADD CONSTRAINT restock_outbound_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.restock_partitions
    ADD CONSTRAINT restock_partitions_pkey PRIMARY KEY (part);
ALTER TABLE ONLY public.restock_refreshes
    ADD CONSTRAINT restock_refreshes_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.restock_replica
    ADD CONSTRAINT restock_replica_pkey PRIMARY KEY (one);
ALTER TABLE ONLY public.restock_scans
    ADD CONSTRAINT restock_scans_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.restock_spellings
    ADD CONSTRAINT restock_spellings_pkey PRIMARY KEY (type, id);
ALTER TABLE ONLY public.restock_types
    ADD CONSTRAINT restock_types_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.restock_waiting
    ADD CONSTRAINT restock_waiting_pkey PRIMARY KEY (type, id);
ALTER TABLE ONLY public.restock_workers
    ADD CONSTRAINT restock_workers_pkey PRIMARY KEY (id);
CREATE INDEX restock_invoice_8527b61b2f_15a724996a ON public.restock_objects USING btree ((
CASE
    WHEN ((document ->> 'customer'::text) ~ '^-?[0-9]{1,19}$'::text) THEN
    CASE
        WHEN ((((document ->> 'customer'::text))::numeric >= ('-9223372036854775808'::bigint)::numeric) AND (((document ->> 'customer'::text))::numeric <= ('9223372036854775807'::bigint)::numeric)) THEN ((document ->> 'customer'::text))::bigint
        ELSE NULL::bigint
    END
    ELSE NULL::bigint
END), id) WHERE ((type)::text = 'invoice'::text);
CREATE INDEX restock_invoice_8527b61b2f_466d5ee397 ON public.restock_objects USING btree (hashtextextended((document ->> 'country'::text), (0)::bigint), (
CASE
    WHEN (((document ->> 'total'::text) ~ '^(-?[0-9]+([.][0-9]+)?|NaN|-?Infinity)$'::text) AND (octet_length((document ->> 'total'::text)) <= 1000)) THEN ((document ->> 'total'::text))::numeric
    ELSE NULL::numeric
END), id) WHERE ((type)::text = 'invoice'::text);
CREATE INDEX restock_invoice_8527b61b2f_c82e6414a2 ON public.restock_objects USING spgist (((document ->> 'country'::text))) WHERE ((type)::text = 'invoice'::text);
CREATE INDEX restock_outbound_part ON public.restock_outbound USING btree (part, seq);
CREATE INDEX restock_refreshes_part ON public.restock_refreshes USING btree (part, seq);
CREATE INDEX restock_spellings_folded ON public.restock_spellings USING btree (type, folded);
CREATE INDEX restock_waiting_due ON public.restock_waiting USING btree (part, due_at);
CREATE INDEX restock_waiting_state ON public.restock_waiting USING btree (state, part, since);
