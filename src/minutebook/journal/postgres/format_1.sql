-- `mb.` stands for the store's schema. All text is escaped to ASCII, and all times are Unix times.
-- A process is known by its token, on which it holds an advisory lock for as long as it lives.

CREATE TABLE mb.sessions (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at float8 NOT NULL,
    updated_at float8 NOT NULL,
    head bigint NOT NULL,
    imported bigint NOT NULL,
    epoch bigint NOT NULL DEFAULT 0,
    roll bigint NOT NULL DEFAULT 0,  -- counts changes of holder, watchers and followers
    wake_at float8,
    holder bigint,
    claimed_at float8,
    id text COLLATE "C" NOT NULL UNIQUE,
    uid text COLLATE "C" NOT NULL UNIQUE,
    kind text COLLATE "C" NOT NULL,
    parent text COLLATE "C",
    owner text COLLATE "C",
    agent text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL,
    watchers bigint[],  -- processes to tell of new entries
    followers bigint[],  -- those of them that also want live events
    metadata text NOT NULL
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX sessions_by_owner ON mb.sessions (owner, key)
    WHERE parent IS NULL AND owner IS NOT NULL;
CREATE INDEX sessions_by_status ON mb.sessions (status, key) WHERE parent IS NULL;
CREATE INDEX sessions_by_kind ON mb.sessions (kind, key) WHERE parent IS NULL AND kind <> 'agent';
CREATE INDEX sessions_due ON mb.sessions (agent, wake_at)
    WHERE parent IS NULL AND holder IS NULL AND wake_at IS NOT NULL;
CREATE INDEX sessions_held ON mb.sessions (holder) WHERE parent IS NULL AND holder IS NOT NULL;

CREATE TABLE mb.entries (
    key bigint, at float8 NOT NULL, seq int, crc oid NOT NULL, body bytea NOT NULL,
    PRIMARY KEY (key, seq)
);
CREATE TABLE mb.input_ids (key bigint, digest bytea, seq int NOT NULL, PRIMARY KEY (key, digest));
CREATE TABLE mb.checkpoints (
    key bigint PRIMARY KEY, seq int NOT NULL, version int NOT NULL, crc oid NOT NULL,
    body bytea NOT NULL
);
-- The outcome of each writer's last call, for when it has not heard the answer.
CREATE TABLE mb.receipts (
    writer bigint PRIMARY KEY, call bigint NOT NULL, at timestamptz NOT NULL, outcomes text
) WITH (fillfactor = 20);

-- In these two, '' stands for no owner and for no session, as no name can be empty.
CREATE TABLE mb.memories (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at float8 NOT NULL,
    owner text COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    text text NOT NULL,
    terms uuid[] NOT NULL,
    UNIQUE (owner, digest)
);
CREATE INDEX memories_by_age ON mb.memories (owner, at);
CREATE INDEX memories_by_term ON mb.memories USING gin (terms) WITH (fastupdate = off);
CREATE TABLE mb.memory_sources (
    memory bigint REFERENCES mb.memories ON DELETE CASCADE,
    session text COLLATE "C",
    PRIMARY KEY (memory, session)
);
CREATE INDEX memory_sources_by_session ON mb.memory_sources (session);

DO $$ BEGIN
    ALTER TABLE mb.entries ALTER body SET COMPRESSION lz4;
    ALTER TABLE mb.checkpoints ALTER body SET COMPRESSION lz4;
    ALTER TABLE mb.receipts ALTER outcomes SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN  -- a server that was built without it has a slower one
END $$;

CREATE FUNCTION mb.is_alive(token bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE WHEN pg_try_advisory_lock_shared(token)
        THEN NOT pg_advisory_unlock_shared(token) ELSE token IS NOT NULL END
$$;

CREATE FUNCTION mb.living(tokens bigint[]) RETURNS bigint[] LANGUAGE plpgsql STRICT AS $$ BEGIN
    RETURN (SELECT array_agg(token) FROM unnest(tokens) token WHERE mb.is_alive(token));
END $$;

-- An outage drops every lock, so a holder has five seconds after one to take its lock again.
CREATE FUNCTION mb.is_held(holder bigint, claimed_at float8, back float8) RETURNS boolean
LANGUAGE sql AS $$
    SELECT mb.is_alive(holder) OR holder IS NOT NULL
        AND greatest(back, date_part('epoch', pg_postmaster_start_time()))
            > greatest(claimed_at, date_part('epoch', now()) - 5)
$$;

CREATE FUNCTION mb.tree(root bigint) RETURNS bigint[] LANGUAGE plpgsql STRICT AS $$
DECLARE
    stem text COLLATE "C" := (SELECT uid FROM mb.sessions WHERE key = root);
BEGIN
    RETURN root || ARRAY(SELECT key FROM mb.sessions WHERE uid > stem || '-' AND uid < stem || '.');
END $$;

-- Each owner has terms of their own in the index, so a search reads nobody else's.
CREATE FUNCTION mb.terms(owner text, words text[]) RETURNS uuid[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT encode(substr(sha256(convert_to(owner || ' ' || coalesce(
            CASE WHEN word ~ '^[a-z0-9]+$' THEN (ts_lexize('english_stem', word))[1] END, word
        ), 'UTF8')), 1, 16), 'hex')::uuid
        FROM unnest(words) word
    )
$$;

-- The fields are those of `Write` in writer.py.
CREATE TYPE mb.write AS (
    verb text, key bigint, epoch bigint, after bigint, count int, at float8, status text,
    wake_at float8, agent text, release boolean, force boolean, statuses text[], input_id text,
    point bigint[], level int, id text, uid text, kind text, parent text, owner text,
    created_at float8, imported bigint, metadata text, input_ids jsonb, keys bigint[],
    ids text[], digest text, text text, words text[]
);

CREATE FUNCTION mb.write_memories(w mb.write) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    told bigint[];
    answer bigint;
BEGIN
    IF w.verb = 'remember' THEN
        PERFORM FROM mb.sessions WHERE key = w.key FOR KEY SHARE;
        IF w.key IS NOT NULL AND NOT FOUND THEN  -- a call in flight must not undo a deletion
            RETURN NULL;
        END IF;
        INSERT INTO mb.memories (at, owner, digest, text, terms)
        VALUES (w.at, w.owner, w.digest, w.text, mb.terms(w.owner, w.words))
        ON CONFLICT (owner, digest) DO UPDATE SET at = w.at RETURNING key INTO answer;
        INSERT INTO mb.memory_sources VALUES (answer, w.id) ON CONFLICT DO NOTHING;
        RETURN answer;
    ELSIF w.verb = 'forget' THEN
        DELETE FROM mb.memories WHERE owner = w.owner AND (w.keys IS NULL OR key = ANY (w.keys));
    ELSE
        -- A session may have been pruned, and its id may since have gone to another owner.
        SELECT array_agg(key) INTO told FROM (
            SELECT m.key FROM mb.memory_sources JOIN mb.memories m ON m.key = memory
            LEFT JOIN mb.sessions s ON s.id = session
            WHERE session = ANY (w.ids) AND m.owner = coalesce(w.owner, m.owner)
                AND (s.id IS NULL OR coalesce(s.owner, '') = m.owner)
            ORDER BY m.key FOR UPDATE OF m
        ) locked;
        DELETE FROM mb.memory_sources USING mb.memories m
        WHERE m.key = ANY (told) AND memory = m.key AND session = ANY (w.ids) AND NOT EXISTS (
            SELECT FROM mb.sessions s WHERE s.id = session AND coalesce(s.owner, '') <> m.owner
        );
        DELETE FROM mb.memories WHERE key = ANY (told)
            AND NOT EXISTS (SELECT FROM mb.memory_sources WHERE memory = key);
    END IF;
    GET DIAGNOSTICS answer = ROW_COUNT;
    RETURN answer;
END $$;

-- Makes any number of writes in one transaction, and gives their outcomes as JSON. Entry i belongs
-- to write number owners[i], as its entry number places[i]. `bodies` has the entries end to end,
-- and then the checkpoints. A point is a seq, a version, a checksum, and a start and size in those.
CREATE FUNCTION mb.apply(
    me bigint, back float8, lane bigint, number bigint, writes text,
    owners oid[], places oid[], ats text[], crcs oid[], ends oid[], bodies bytea
) RETURNS text LANGUAGE plpgsql
SET lock_timeout = '1s' SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    w mb.write;
    s mb.sessions;
    receipt mb.receipts;
    n int := 0;
    refusal text;
    answer bigint;
    tree bigint[];
    keys bigint[];  -- for each write that appends
    heads bigint[];  -- and the seq that it appends after
    results text[];
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    -- This waits for an earlier attempt that is still under way.
    INSERT INTO mb.receipts AS r VALUES (lane, number, now())
    ON CONFLICT (writer) DO UPDATE SET call = number, at = now(), outcomes = NULL
    WHERE r.call < number;
    IF NOT FOUND THEN
        RETURN (SELECT outcomes FROM mb.receipts WHERE writer = lane AND call = number);
    END IF;

    FOR w IN SELECT * FROM json_populate_recordset(NULL::mb.write, writes::json) LOOP
        n := n + 1; s := NULL; refusal := NULL; answer := NULL;
        CASE w.verb
        WHEN 'commit' THEN
            UPDATE mb.sessions SET
                head = head + w.count, updated_at = coalesce(w.at, updated_at),
                status = coalesce(w.status, status), agent = coalesce(w.agent, agent),
                wake_at = CASE WHEN w.status IS NULL THEN wake_at ELSE w.wake_at END,
                holder = CASE WHEN w.release THEN NULL ELSE holder END,
                roll = CASE WHEN w.release THEN roll + 1 ELSE roll END
            WHERE key = w.key AND epoch = w.epoch AND head = w.after AND holder IS NOT NULL
            RETURNING * INTO s;
            IF NOT FOUND THEN
                SELECT * INTO s FROM mb.sessions WHERE key = w.key;
                refusal := CASE WHEN s.head < w.after THEN 'rewound'
                    WHEN s.epoch = w.epoch AND s.holder IS NOT NULL THEN 'stale' ELSE 'lost' END;
            ELSIF w.point IS NOT NULL THEN
                INSERT INTO mb.checkpoints VALUES (w.key, w.point[1], w.point[2], w.point[3],
                    substr(bodies, w.point[4]::int + 1, w.point[5]::int))
                ON CONFLICT (key) DO UPDATE SET seq = excluded.seq, version = excluded.version,
                    crc = excluded.crc, body = excluded.body;
            END IF;
        WHEN 'add' THEN
            SELECT * INTO s FROM mb.sessions WHERE key = w.key FOR NO KEY UPDATE;
            IF w.input_id IS NOT NULL THEN
                SELECT seq INTO answer FROM mb.input_ids
                WHERE key = w.key AND digest = sha256(convert_to(w.input_id, 'UTF8'));
            END IF;
            refusal := CASE WHEN s.key IS NULL THEN 'missing' WHEN answer > 0 THEN 'known'
                WHEN s.head <> w.after THEN 'stale' END;
            IF refusal IS NULL THEN
                UPDATE mb.sessions SET
                    head = head + 1, updated_at = w.at, wake_at = 0,
                    agent = CASE WHEN wake_at IS NULL THEN w.agent ELSE agent END,
                    status = CASE WHEN status = ANY (w.statuses) THEN status
                        ELSE coalesce(w.status, status) END
                WHERE key = w.key RETURNING * INTO s;
                answer := s.head;
                IF w.input_id IS NOT NULL THEN
                    INSERT INTO mb.input_ids
                    VALUES (w.key, sha256(convert_to(w.input_id, 'UTF8')), s.head);
                END IF;
            END IF;
        WHEN 'create' THEN
            INSERT INTO mb.sessions (id, uid, kind, parent, owner, agent, status, created_at,
                updated_at, head, imported, wake_at, metadata)
            VALUES (w.id, w.uid, w.kind, w.parent, w.owner, w.agent, w.status, w.created_at,
                w.at, w.count, w.imported, w.wake_at, w.metadata)
            ON CONFLICT DO NOTHING RETURNING * INTO s;
            IF NOT FOUND AND w.force THEN
                RAISE unique_violation;  -- undoes the others
            ELSIF NOT FOUND THEN
                refusal := 'known';
            ELSIF w.input_ids IS NOT NULL THEN
                INSERT INTO mb.input_ids SELECT s.key, sha256(convert_to(id, 'UTF8')), seq::int
                FROM jsonb_each_text(w.input_ids) given (id, seq);
            END IF;
        WHEN 'claim' THEN
            -- A runtime has one driver for a session, so its own claim is one it failed to release.
            UPDATE mb.sessions SET
                epoch = epoch + 1, holder = me, claimed_at = date_part('epoch', clock_timestamp()),
                roll = roll + 1, watchers = mb.living(watchers), followers = mb.living(followers)
            WHERE key = w.key
                AND (w.force OR holder = me OR NOT mb.is_held(holder, claimed_at, back))
            RETURNING * INTO s;
            answer := s.epoch;
            IF NOT FOUND THEN
                SELECT * INTO s FROM mb.sessions WHERE key = w.key;
                refusal := CASE WHEN FOUND THEN 'known' ELSE 'missing' END;
            END IF;
        WHEN 'abandon' THEN
            UPDATE mb.sessions SET holder = NULL, roll = roll + 1
            WHERE key = w.key AND (epoch = w.epoch OR w.epoch IS NULL AND holder = me)
            RETURNING * INTO s;
        WHEN 'attend' THEN
            UPDATE mb.sessions SET roll = roll + 1,
                watchers = mb.living(
                    array_remove(watchers, me) || CASE WHEN w.level > 0 THEN me END),
                followers = mb.living(
                    array_remove(followers, me) || CASE WHEN w.level > 1 THEN me END)
            WHERE key = w.key RETURNING * INTO s;
        WHEN 'lock' THEN
            tree := ARRAY(SELECT unnest(mb.tree(root)) FROM unnest(w.keys) root);
            PERFORM FROM mb.sessions WHERE key = ANY (tree) ORDER BY key FOR UPDATE;
        WHEN 'delete' THEN
            SELECT * INTO s FROM mb.sessions WHERE key = w.key
                AND (w.statuses IS NULL OR status = ANY (w.statuses))
                AND (w.at IS NULL OR updated_at <= w.at);
            refusal := CASE WHEN NOT FOUND THEN 'missing' END;
            tree := mb.tree(s.key);
            DELETE FROM mb.sessions WHERE key = ANY (tree);
            DELETE FROM mb.entries WHERE key = ANY (tree);
            DELETE FROM mb.input_ids WHERE key = ANY (tree);
            DELETE FROM mb.checkpoints WHERE key = ANY (tree);
        ELSE
            answer := mb.write_memories(w);
        END CASE;
        IF refusal IS NULL AND w.count > 0 THEN
            keys[n] := s.key; heads[n] := s.head - w.count;
        END IF;
        results[n] := json_build_array(refusal, answer, CASE WHEN s.key IS NOT NULL
            THEN json_build_array(s.key, s.roll, s.head, s.holder, s.watchers, s.followers) END);
    END LOOP;

    INSERT INTO mb.entries
    SELECT keys[owner], at, heads[owner] + place, crc, substr(bodies, start + 1, stop - start)
    FROM unnest(
        owners::int[], places::int[], ats::float8[], crcs, 0 || ends::int[], ends::int[]
    ) given (owner, place, at, crc, start, stop)
    WHERE keys[owner] IS NOT NULL;
    UPDATE mb.receipts SET outcomes = '[' || array_to_string(results, ',') || ']'
    WHERE writer = lane RETURNING * INTO receipt;
    RETURN receipt.outcomes;
END $$;
