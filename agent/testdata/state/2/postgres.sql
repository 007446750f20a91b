-- Written by pg_dump.
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE FUNCTION public.identify() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    NEW.identity := NEW.name;
    RETURN NEW;
END $$;
CREATE FUNCTION public.notice() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1752132708, 1);
    INSERT INTO notices (kind) VALUES (TG_ARGV[0]);
    RETURN NULL;
END $$;
CREATE FUNCTION public.ring() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    NOTIFY holdfast;
    RETURN NULL;
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.acme_accounts (
    directory text NOT NULL COLLATE pg_catalog."C",
    sealed_key bytea NOT NULL
);
CREATE TABLE public.agents (
    name text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    enrolment text NOT NULL COLLATE pg_catalog."C",
    generation bigint NOT NULL,
    pinned_key text NOT NULL COLLATE pg_catalog."C",
    enrolled_at bigint NOT NULL,
    revoked_at bigint,
    ca bigint DEFAULT 1 NOT NULL,
    renew_at bigint DEFAULT 0 NOT NULL,
    renewed_at bigint,
    copied_at bigint,
    identity text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    labels text DEFAULT '{}'::text NOT NULL COLLATE pg_catalog."C",
    token text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.api_keys (
    hash text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    role text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    expires_at bigint,
    revoked_at bigint
);
CREATE TABLE public.audit (
    serial bigint NOT NULL,
    at bigint NOT NULL,
    actor text NOT NULL COLLATE pg_catalog."C",
    action text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    detail text NOT NULL COLLATE pg_catalog."C",
    enrolment text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.broadcast_bodies (
    id text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    size bigint NOT NULL,
    headers bytea,
    body bytea
);
CREATE TABLE public.broadcasts (
    id text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    digest bytea,
    agents bigint NOT NULL,
    refused bigint NOT NULL,
    created_at bigint NOT NULL
);
CREATE TABLE public.cas (
    serial bigint NOT NULL,
    certificate text NOT NULL COLLATE pg_catalog."C",
    sealed_key text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL
);
CREATE TABLE public.cluster_version (
    name text NOT NULL,
    version integer NOT NULL
);
CREATE TABLE public.edge_addresses (
    address text NOT NULL COLLATE pg_catalog."C",
    edge text NOT NULL COLLATE pg_catalog."C",
    proven boolean DEFAULT false NOT NULL
);
CREATE TABLE public.edge_pins (
    edge text NOT NULL COLLATE pg_catalog."C",
    pin text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.edge_routes (
    edge text NOT NULL COLLATE pg_catalog."C",
    route text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.edge_sources (
    edge text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.edges (
    name text NOT NULL COLLATE pg_catalog."C",
    site text NOT NULL COLLATE pg_catalog."C",
    verifier boolean NOT NULL,
    proxy_header text NOT NULL COLLATE pg_catalog."C",
    verdict text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    drain_from bigint,
    drain_until bigint,
    CONSTRAINT edges_proxy_header_check CHECK ((proxy_header = ANY (ARRAY['optional'::text, 'required'::text, 'off'::text])))
);
CREATE TABLE public.events (
    serial bigint NOT NULL,
    at bigint NOT NULL,
    type text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    edge text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL COLLATE pg_catalog."C",
    detail text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL COLLATE pg_catalog."C",
    direction text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    route text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.fates (
    id text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    serial bigint NOT NULL,
    fate text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    error text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    truncated boolean DEFAULT false NOT NULL,
    reply bytea
);
CREATE TABLE public.gateways (
    id text NOT NULL COLLATE pg_catalog."C",
    address text NOT NULL COLLATE pg_catalog."C",
    software text NOT NULL COLLATE pg_catalog."C",
    joined_at bigint NOT NULL,
    beats bigint DEFAULT 0 NOT NULL,
    format bigint DEFAULT 1 NOT NULL
);
CREATE TABLE public.holds (
    topic text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    gateway text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.inbox (
    agent text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    dead text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    size bigint NOT NULL,
    received_at bigint NOT NULL,
    expires_at bigint,
    attempts bigint DEFAULT 0 NOT NULL,
    failures bigint DEFAULT 0 NOT NULL,
    running bigint DEFAULT 0 NOT NULL,
    error text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    dead_expires_at bigint,
    lessee text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    leased_until bigint
);
CREATE TABLE public.inbox_bodies (
    agent text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    headers bytea,
    body bytea
);
CREATE TABLE public.inbox_lanes (
    topic text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    messages bigint DEFAULT 0 NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL,
    leased_at bigint DEFAULT 0 NOT NULL,
    dead_messages bigint DEFAULT 0 NOT NULL,
    dead_bytes bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.inbox_marks (
    agent text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    writer text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    used_seq bigint DEFAULT 0 NOT NULL,
    used_at bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.leases (
    name text NOT NULL COLLATE pg_catalog."C",
    gateway text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.mail_peers (
    agent text NOT NULL COLLATE pg_catalog."C",
    last_seq bigint NOT NULL,
    last_fate bigint DEFAULT 0 NOT NULL,
    last_report bigint DEFAULT 0 NOT NULL,
    outbox_messages bigint DEFAULT 0 NOT NULL,
    outbox_bytes bigint DEFAULT 0 NOT NULL,
    inbox_bytes bigint DEFAULT 0 NOT NULL,
    key_count bigint DEFAULT 0 NOT NULL,
    mark_count bigint DEFAULT 0 NOT NULL,
    pruned_at bigint DEFAULT 0 NOT NULL,
    reply_bytes bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.notices (
    serial bigint NOT NULL,
    origin text DEFAULT COALESCE(current_setting('holdfast.process'::text, true), ''::text) NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    agent text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    topic text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    payload text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);
ALTER TABLE public.notices ALTER COLUMN serial ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.notices_serial_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.observers (
    id text NOT NULL COLLATE pg_catalog."C",
    alive_at bigint NOT NULL
);
CREATE TABLE public.open_alerts (
    channel text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.outbox (
    agent text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    writer text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    size bigint NOT NULL,
    expires_at bigint,
    headers bytea,
    body bytea
);
CREATE TABLE public.outbox_keys (
    agent text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    digest bytea
);
CREATE TABLE public.outbox_sent (
    agent text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL
);
CREATE TABLE public.own_records (
    route text NOT NULL COLLATE pg_catalog."C",
    address text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.placements (
    agent text NOT NULL COLLATE pg_catalog."C",
    gateway text NOT NULL COLLATE pg_catalog."C",
    began bigint NOT NULL
);
CREATE TABLE public.presence (
    agent text NOT NULL COLLATE pg_catalog."C",
    online boolean NOT NULL,
    observer text NOT NULL COLLATE pg_catalog."C",
    sighting bigint NOT NULL,
    attached_at bigint NOT NULL,
    run bigint NOT NULL,
    seen_at bigint NOT NULL,
    edge text NOT NULL COLLATE pg_catalog."C",
    version text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL COLLATE pg_catalog."C",
    detail text NOT NULL COLLATE pg_catalog."C",
    streaks text NOT NULL COLLATE pg_catalog."C",
    moves text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.public_certificates (
    host text NOT NULL COLLATE pg_catalog."C",
    wanted boolean NOT NULL,
    chain bytea,
    sealed_key bytea,
    directory text NOT NULL COLLATE pg_catalog."C",
    challenge text NOT NULL COLLATE pg_catalog."C",
    attempts bigint NOT NULL,
    failure text NOT NULL COLLATE pg_catalog."C",
    due_at bigint NOT NULL,
    proof_chain bytea,
    proof_key bytea,
    proof_text text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.reports (
    agent text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    fate text NOT NULL COLLATE pg_catalog."C",
    error text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    truncated boolean DEFAULT false NOT NULL,
    reply bytea,
    topic text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.schema_version (
    name text NOT NULL,
    version integer NOT NULL
);
CREATE TABLE public.sessions (
    hash text NOT NULL COLLATE pg_catalog."C",
    api_key text NOT NULL COLLATE pg_catalog."C",
    used_at bigint NOT NULL
);
CREATE TABLE public.settings (
    name text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.tokens (
    hash text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    serial bigint NOT NULL,
    tenant text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    cancelled_at bigint,
    used_key text COLLATE pg_catalog."C",
    ca bigint DEFAULT 1 NOT NULL,
    uses bigint DEFAULT 1 NOT NULL,
    used bigint DEFAULT 0 NOT NULL,
    labels text DEFAULT '{}'::text NOT NULL COLLATE pg_catalog."C"
);
INSERT INTO public.agents (name, tenant, enrolment, generation, pinned_key, enrolled_at, revoked_at, ca, renew_at, renewed_at, copied_at, identity, labels, token) VALUES ('acme', 'big', 'NUY4ZTKGY6XGRX23SRCQGIWNMX', 1, 'sha256:1be50c6af8f8460c2d4165a902ca80d98e1c1ff028679d3c03870de7172cd554', 946684800005, NULL, 1, 949481124992, NULL, NULL, 'acme', '{}', 'c625cecb963a');
INSERT INTO public.audit (serial, at, actor, action, subject, detail, enrolment) VALUES (1, 946684800000, 'operator', 'edge.added', 'east', 'addresses [192.0.2.1:443], sources [192.0.2.1], routes [edges.test], site "ams", verifier true, header optional', '');
INSERT INTO public.audit (serial, at, actor, action, subject, detail, enrolment) VALUES (2, 946684800000, 'operator', 'edge.added', 'west', 'addresses [[2001:db8::2]:443], sources [198.51.100.2], routes [edges.test other.test], site "", verifier false, header required', '');
INSERT INTO public.audit (serial, at, actor, action, subject, detail, enrolment) VALUES (3, 946684800000, 'operator', 'token.created', 'newcomer', 'token f01d954e204e, until 2000-01-02T00:00:00Z', '');
INSERT INTO public.audit (serial, at, actor, action, subject, detail, enrolment) VALUES (4, 946684800000, 'operator', 'token.created', 'acme', 'token c625cecb963a, until 2000-01-01T01:00:00Z, tenant big', '');
INSERT INTO public.audit (serial, at, actor, action, subject, detail, enrolment) VALUES (5, 946684800005, 'measured 192.0.2.1', 'agent.enrolled', 'acme', 'token c625cecb963a', '');
INSERT INTO public.cluster_version (name, version) VALUES ('cluster', 3);
INSERT INTO public.edge_addresses (address, edge, proven) VALUES ('192.0.2.1:443', 'east', true);
INSERT INTO public.edge_addresses (address, edge, proven) VALUES ('[2001:db8::2]:443', 'west', false);
INSERT INTO public.edge_pins (edge, pin) VALUES ('east', 'sha256:c605da799104bec6cf3cc3bf99418d85bd8552ba19ef4279b1fe141dc4b47c84');
INSERT INTO public.edge_pins (edge, pin) VALUES ('west', 'sha256:c605da799104bec6cf3cc3bf99418d85bd8552ba19ef4279b1fe141dc4b47c84');
INSERT INTO public.edge_routes (edge, route) VALUES ('east', 'edges.test');
INSERT INTO public.edge_routes (edge, route) VALUES ('west', 'edges.test');
INSERT INTO public.edge_routes (edge, route) VALUES ('west', 'other.test');
INSERT INTO public.edge_sources (edge, source) VALUES ('east', '192.0.2.1');
INSERT INTO public.edge_sources (edge, source) VALUES ('west', '198.51.100.2');
INSERT INTO public.edges (name, site, verifier, proxy_header, verdict, drain_from, drain_until) VALUES ('east', 'ams', true, 'optional', '', NULL, NULL);
INSERT INTO public.edges (name, site, verifier, proxy_header, verdict, drain_from, drain_until) VALUES ('west', '', false, 'required', '', NULL, NULL);
INSERT INTO public.events (serial, at, type, agent, tenant, edge, reason, detail, message, direction, topic, route, state) VALUES (1, 946684800000, 'edge.added', '', '', 'east', '', '', '', '', '', '', '');
INSERT INTO public.events (serial, at, type, agent, tenant, edge, reason, detail, message, direction, topic, route, state) VALUES (2, 946684800000, 'edge.added', '', '', 'west', '', '', '', '', '', '', '');
INSERT INTO public.events (serial, at, type, agent, tenant, edge, reason, detail, message, direction, topic, route, state) VALUES (3, 946684800005, 'agent.enrolled', 'acme', 'big', '', '', '', '', '', '', '', '');
INSERT INTO public.events (serial, at, type, agent, tenant, edge, reason, detail, message, direction, topic, route, state) VALUES (4, 946684800028, 'message.failed', 'acme', 'big', '', 'failed', '', '03e6ljtc2g50jnf3rpmvkqsf6k', 'to_agent', '', '', '');
INSERT INTO public.events (serial, at, type, agent, tenant, edge, reason, detail, message, direction, topic, route, state) VALUES (5, 946684800045, 'message.failed', 'acme', 'big', '', 'failed', '', '03e6ljtc51vvkddjbnes48e7kc', 'from_agent', 'dead', '', '');
INSERT INTO public.events (serial, at, type, agent, tenant, edge, reason, detail, message, direction, topic, route, state) VALUES (6, 946684800013, 'agent.online', 'acme', 'big', 'east', '', '', '', '', '', '', '');
INSERT INTO public.fates (id, agent, serial, fate, created_at, error, truncated, reply) VALUES ('03e6ljtc2g50jnf3rpmvkqsf6k', 'acme', 1, 'failed', 946684800026, 'refused', false, NULL);
INSERT INTO public.fates (id, agent, serial, fate, created_at, error, truncated, reply) VALUES ('03e6ljtc3qp02csg9p57gdqcjo', 'acme', 2, 'delivered', 946684800036, '', false, NULL);
INSERT INTO public.inbox (agent, topic, dead, seq, id, size, received_at, expires_at, attempts, failures, running, error, dead_expires_at, lessee, leased_until) VALUES ('acme', 'dead', 'failed', 3, '03e6ljtc51vvkddjbnes48e7kc', 15, 946684800045, NULL, 1, 1, 0, 'refused', 0, '', NULL);
INSERT INTO public.inbox (agent, topic, dead, seq, id, size, received_at, expires_at, attempts, failures, running, error, dead_expires_at, lessee, leased_until) VALUES ('acme', 'waiting', '', 4, '03e6ljtc69h8kieku1705s6bd4', 18, 946684800055, NULL, 0, 0, 0, '', NULL, '', NULL);
INSERT INTO public.inbox_bodies (agent, seq, headers, body) VALUES ('acme', 3, '\x7b226b696e64223a227361766564227d', '\x00ff64656164');
INSERT INTO public.inbox_bodies (agent, seq, headers, body) VALUES ('acme', 4, '\x7b226b696e64223a227361766564227d', '\x00ff77616974696e67');
INSERT INTO public.inbox_lanes (topic, agent, messages, bytes, leased_at, dead_messages, dead_bytes) VALUES ('dead', 'acme', 1, 271, 0, 1, 271);
INSERT INTO public.inbox_lanes (topic, agent, messages, bytes, leased_at, dead_messages, dead_bytes) VALUES ('waiting', 'acme', 1, 274, 0, 0, 0);
INSERT INTO public.inbox_marks (agent, topic, writer, seq, used_seq, used_at) VALUES ('acme', 'dead', '7LJBEN3TVKYWRICSCHGLH7LOI7', 3, 3, 946684800045);
INSERT INTO public.inbox_marks (agent, topic, writer, seq, used_seq, used_at) VALUES ('acme', 'waiting', '7LJBEN3TVKYWRICSCHGLH7LOI7', 4, 4, 946684800055);
INSERT INTO public.mail_peers (agent, last_seq, last_fate, last_report, outbox_messages, outbox_bytes, inbox_bytes, key_count, mark_count, pruned_at, reply_bytes) VALUES ('acme', 5, 2, 1, 1, 273, 545, 3, 2, 0, 0);
INSERT INTO public.notices (serial, origin, kind, agent, topic, payload) OVERRIDING SYSTEM VALUE VALUES (1, 'H3ACTNDQE2OB3UPZ', '', '', '', '');
INSERT INTO public.notices (serial, origin, kind, agent, topic, payload) OVERRIDING SYSTEM VALUE VALUES (2, 'H3ACTNDQE2OB3UPZ', 'edges', '', '', '');
INSERT INTO public.notices (serial, origin, kind, agent, topic, payload) OVERRIDING SYSTEM VALUE VALUES (3, 'H3ACTNDQE2OB3UPZ', 'edges', '', '', '');
INSERT INTO public.observers (id, alive_at) VALUES ('2Y3WN5YZ3XYZC74Q', 946684800061);
INSERT INTO public.outbox (agent, topic, seq, writer, id, size, expires_at, headers, body) VALUES ('acme', 'queued', 5, 'DW6HZD2H6DXU3MEJ4FHCQG6B2M', '03e6ljtc7jul0blm445p6o2ibg', 17, NULL, '\x7b226b696e64223a227361766564227d', '\x00ff717565756564');
INSERT INTO public.outbox_keys (agent, topic, name, id, created_at, digest) VALUES ('acme', 'dead', 'once', '03e6ljtc2g50jnf3rpmvkqsf6k', 946684800020, '\x32a9f08b2837ae620ef05d72e6fc4e06c9ae45ef177bac48edefb9e6b677b4df');
INSERT INTO public.outbox_keys (agent, topic, name, id, created_at, digest) VALUES ('acme', 'waiting', 'once', '03e6ljtc3qp02csg9p57gdqcjo', 946684800030, '\x53fa29a685570c51d632afb472282bd73c69531d1f5135657d21d4e114d543a3');
INSERT INTO public.outbox_keys (agent, topic, name, id, created_at, digest) VALUES ('acme', 'queued', 'once', '03e6ljtc7jul0blm445p6o2ibg', 946684800060, '\x7a95af4dd751f4b3a3d79dd75406051c059792a10cd5247b3ddea69840d964a4');
INSERT INTO public.presence (agent, online, observer, sighting, attached_at, run, seen_at, edge, version, reason, detail, streaks, moves) VALUES ('acme', true, '2Y3WN5YZ3XYZC74Q', 2, 946684800013, 6139683577342042769, 946684800055, '192.0.2.1:443', 'devel', 'network', 'its connection ended without a goodbye: the agent crashed, or its path failed', '{}', '[{"time":"2000-01-01T00:00:00.013Z","edge":"192.0.2.1:443","reason":""}]');
INSERT INTO public.schema_version (name, version) VALUES ('gateway', 17);
INSERT INTO public.settings (name, value) VALUES ('name', 'edges.test:443');
INSERT INTO public.settings (name, value) VALUES ('origin', '');
INSERT INTO public.settings (name, value) VALUES ('directory_key', 'sha256:c605da799104bec6cf3cc3bf99418d85bd8552ba19ef4279b1fe141dc4b47c84');
INSERT INTO public.tokens (hash, agent, serial, tenant, created_at, expires_at, cancelled_at, used_key, ca, uses, used, labels) VALUES ('f01d954e204eb12f110879d4f14b0b45e40c25d76023ae235c67c65bb6fe1da9', 'newcomer', 1, '', 946684800000, 946771200000, NULL, NULL, 1, 1, 0, '{}');
INSERT INTO public.tokens (hash, agent, serial, tenant, created_at, expires_at, cancelled_at, used_key, ca, uses, used, labels) VALUES ('c625cecb963a9e04db560dfe432337fbc532a53df872b44a11e7811504b03f70', 'acme', 1, 'big', 946684800000, 946688400000, NULL, 'sha256:1be50c6af8f8460c2d4165a902ca80d98e1c1ff028679d3c03870de7172cd554', 1, 1, 1, '{}');
SELECT pg_catalog.setval('public.notices_serial_seq', 3, true);
ALTER TABLE ONLY public.acme_accounts
    ADD CONSTRAINT acme_accounts_pkey PRIMARY KEY (directory);
ALTER TABLE ONLY public.agents
    ADD CONSTRAINT agents_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (serial);
ALTER TABLE ONLY public.broadcast_bodies
    ADD CONSTRAINT broadcast_bodies_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.broadcasts
    ADD CONSTRAINT broadcasts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.cas
    ADD CONSTRAINT cas_pkey PRIMARY KEY (serial);
ALTER TABLE ONLY public.cluster_version
    ADD CONSTRAINT cluster_version_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.edge_addresses
    ADD CONSTRAINT edge_addresses_pkey PRIMARY KEY (address);
ALTER TABLE ONLY public.edge_pins
    ADD CONSTRAINT edge_pins_pkey PRIMARY KEY (edge);
ALTER TABLE ONLY public.edge_routes
    ADD CONSTRAINT edge_routes_pkey PRIMARY KEY (edge, route);
ALTER TABLE ONLY public.edge_sources
    ADD CONSTRAINT edge_sources_pkey PRIMARY KEY (edge, source);
ALTER TABLE ONLY public.edges
    ADD CONSTRAINT edges_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (serial);
ALTER TABLE ONLY public.fates
    ADD CONSTRAINT fates_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.gateways
    ADD CONSTRAINT gateways_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (topic, agent);
ALTER TABLE ONLY public.inbox_bodies
    ADD CONSTRAINT inbox_bodies_pkey PRIMARY KEY (agent, seq);
ALTER TABLE ONLY public.inbox_lanes
    ADD CONSTRAINT inbox_lanes_pkey PRIMARY KEY (topic, agent);
ALTER TABLE ONLY public.inbox_marks
    ADD CONSTRAINT inbox_marks_pkey PRIMARY KEY (agent, topic, writer);
ALTER TABLE ONLY public.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (agent, topic, dead, seq);
ALTER TABLE ONLY public.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.mail_peers
    ADD CONSTRAINT mail_peers_pkey PRIMARY KEY (agent);
ALTER TABLE ONLY public.notices
    ADD CONSTRAINT notices_pkey PRIMARY KEY (serial);
ALTER TABLE ONLY public.observers
    ADD CONSTRAINT observers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.open_alerts
    ADD CONSTRAINT open_alerts_pkey PRIMARY KEY (channel, subject);
ALTER TABLE ONLY public.outbox_keys
    ADD CONSTRAINT outbox_keys_pkey PRIMARY KEY (agent, topic, name);
ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (agent, topic, seq);
ALTER TABLE ONLY public.outbox_sent
    ADD CONSTRAINT outbox_sent_pkey PRIMARY KEY (agent, topic);
ALTER TABLE ONLY public.own_records
    ADD CONSTRAINT own_records_pkey PRIMARY KEY (route, address);
ALTER TABLE ONLY public.placements
    ADD CONSTRAINT placements_pkey PRIMARY KEY (agent);
ALTER TABLE ONLY public.presence
    ADD CONSTRAINT presence_pkey PRIMARY KEY (agent);
ALTER TABLE ONLY public.public_certificates
    ADD CONSTRAINT public_certificates_pkey PRIMARY KEY (host);
ALTER TABLE ONLY public.reports
    ADD CONSTRAINT reports_pkey PRIMARY KEY (agent, seq);
ALTER TABLE ONLY public.schema_version
    ADD CONSTRAINT schema_version_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY public.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (hash);
CREATE INDEX agents_by_folded_name ON public.agents USING btree (lower(name));
CREATE INDEX agents_by_folded_tenant ON public.agents USING btree (lower(tenant));
CREATE INDEX agents_by_identity ON public.agents USING btree (identity);
CREATE INDEX agents_by_key ON public.agents USING btree (pinned_key);
CREATE INDEX agents_by_renewal ON public.agents USING btree (renew_at) WHERE (revoked_at IS NULL);
CREATE INDEX agents_by_tenant ON public.agents USING btree (tenant, identity);
CREATE UNIQUE INDEX api_keys_by_name ON public.api_keys USING btree (lower(name)) WHERE (revoked_at IS NULL);
CREATE INDEX audit_by_subject ON public.audit USING btree (subject, serial);
CREATE INDEX broadcast_bodies_by_tenant ON public.broadcast_bodies USING btree (tenant, size);
CREATE INDEX broadcasts_by_age ON public.broadcasts USING btree (created_at);
CREATE INDEX broadcasts_by_key ON public.broadcasts USING btree (tenant, topic, name);
CREATE INDEX events_by_agent ON public.events USING btree (lower(agent), serial);
CREATE INDEX events_by_edge ON public.events USING btree (edge, serial);
CREATE INDEX events_by_tenant ON public.events USING btree (tenant, serial);
CREATE INDEX events_by_type ON public.events USING btree (type, serial);
CREATE INDEX fates_by_age ON public.fates USING btree (created_at);
CREATE INDEX fates_by_serial ON public.fates USING btree (agent, serial);
CREATE INDEX fates_with_reply ON public.fates USING btree (agent, serial) WHERE (reply IS NOT NULL);
CREATE INDEX inbox_by_expiry ON public.inbox USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX inbox_by_id ON public.inbox USING btree (id);
CREATE INDEX inbox_dead ON public.inbox USING btree (agent, seq) WHERE (dead <> ''::text);
CREATE INDEX inbox_lanes_by_agent ON public.inbox_lanes USING btree (agent);
CREATE INDEX inbox_marks_by_writer ON public.inbox_marks USING btree (writer);
CREATE INDEX outbox_by_expiry ON public.outbox USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX outbox_by_id ON public.outbox USING btree (id);
CREATE INDEX outbox_keys_by_age ON public.outbox_keys USING btree (created_at);
CREATE INDEX presence_online ON public.presence USING btree (observer) WHERE online;
CREATE INDEX sessions_by_key ON public.sessions USING btree (api_key, used_at);
CREATE INDEX sessions_by_use ON public.sessions USING btree (used_at);
CREATE INDEX tokens_by_agent ON public.tokens USING btree (agent, serial);
CREATE INDEX tokens_by_folded_agent ON public.tokens USING btree (lower(agent), serial);
CREATE INDEX tokens_by_folded_tenant ON public.tokens USING btree (lower(tenant));
CREATE INDEX tokens_unused ON public.tokens USING btree (expires_at) WHERE (used_key IS NULL);
CREATE INDEX tokens_usable ON public.tokens USING btree (expires_at) WHERE ((cancelled_at IS NULL) AND (used < uses));
CREATE TRIGGER identify BEFORE INSERT ON public.agents FOR EACH ROW WHEN ((new.identity = ''::text)) EXECUTE FUNCTION public.identify();
CREATE TRIGGER notice AFTER UPDATE ON public.agents FOR EACH ROW WHEN (((old.revoked_at IS NULL) AND (new.revoked_at IS NOT NULL))) EXECUTE FUNCTION public.notice('revoked');
CREATE TRIGGER notice AFTER INSERT OR DELETE OR UPDATE OF site, verifier, proxy_header, drain_from ON public.edges FOR EACH STATEMENT EXECUTE FUNCTION public.notice('edges');
CREATE TRIGGER ring AFTER INSERT ON public.notices FOR EACH ROW EXECUTE FUNCTION public.ring();
ALTER TABLE ONLY public.edge_addresses
    ADD CONSTRAINT edge_addresses_edge_fkey FOREIGN KEY (edge) REFERENCES public.edges(name) ON DELETE CASCADE;
ALTER TABLE ONLY public.edge_pins
    ADD CONSTRAINT edge_pins_edge_fkey FOREIGN KEY (edge) REFERENCES public.edges(name) ON DELETE CASCADE;
ALTER TABLE ONLY public.edge_routes
    ADD CONSTRAINT edge_routes_edge_fkey FOREIGN KEY (edge) REFERENCES public.edges(name) ON DELETE CASCADE;
ALTER TABLE ONLY public.edge_sources
    ADD CONSTRAINT edge_sources_edge_fkey FOREIGN KEY (edge) REFERENCES public.edges(name) ON DELETE CASCADE;
ALTER TABLE ONLY public.holds
    ADD CONSTRAINT holds_gateway_fkey FOREIGN KEY (gateway) REFERENCES public.gateways(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.leases
    ADD CONSTRAINT leases_gateway_fkey FOREIGN KEY (gateway) REFERENCES public.gateways(id) ON DELETE CASCADE;
