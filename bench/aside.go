package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/tidwall/redcon"
	"golang.org/x/sync/singleflight"
)

// aside is the cache-aside code that an application would have without
// tiercache. Its reads return "" for a product that does not exist.
type aside struct {
	redis *redis.Client
	ttl   time.Duration
	// row reads one product. An absent one is sql.ErrNoRows.
	row     func(ctx context.Context, id int, p *product) error
	pool    *pgxpool.Pool // on Postgres
	flights singleflight.Group
}

type product struct {
	ID    int    `json:"id"`
	Name  string `json:"name"`
	Price int    `json:"price"`
}

func (p product) encode() string {
	text, _ := json.Marshal(p) // numbers and text always encode
	return string(text)
}

const (
	// The null marker is the empty string.
	markerTTL = 30 * time.Second
	lockTTL   = 2 * time.Second
)

func (a *aside) connectPostgres(url, query string, conns int) (err error) {
	a.pool, err = pgxpool.New(context.Background(), fmt.Sprintf("%s&pool_max_conns=%d", url, conns))
	query = strings.Replace(query, ":id", "$1", 1)
	a.row = func(ctx context.Context, id int, p *product) error {
		return a.pool.QueryRow(ctx, query, id).Scan(&p.ID, &p.Name, &p.Price)
	}
	return err
}

func newAside(s *scope, db *shop, client *redis.Client, ttl time.Duration) *aside {
	a := &aside{redis: client, ttl: ttl}
	if db.engine == postgres {
		s.check(a.connectPostgres(db.URL, productQuery, poolSize))
		s.Cleanup(a.pool.Close)
		return a
	}
	db.DB.SetMaxOpenConns(poolSize)
	statement, err := db.DB.Prepare(strings.Replace(productQuery, ":id", "?", 1))
	s.check(err)
	s.Cleanup(func() { statement.Close(); db.DB.SetMaxOpenConns(0) })
	a.row = func(ctx context.Context, id int, p *product) error {
		return statement.QueryRowContext(ctx, id).Scan(&p.ID, &p.Name, &p.Price)
	}
	return a
}

func (a *aside) query(ctx context.Context, id int) (value string, ttl time.Duration, err error) {
	var p product
	if err = a.row(ctx, id, &p); errors.Is(err, sql.ErrNoRows) {
		return "", markerTTL, nil
	}
	return p.encode(), a.ttl, err
}

// get takes a lock in Redis on a miss, so that processes share one query.
func (a *aside) get(ctx context.Context, id int) (string, error) {
	value, err := a.redis.Get(ctx, productKey(id)).Result()
	if errors.Is(err, redis.Nil) {
		return a.loadLocked(ctx, id)
	}
	return value, err
}

func (a *aside) loadLocked(ctx context.Context, id int) (string, error) {
	key := productKey(id)
	locked, err := a.redis.SetNX(ctx, "lock:"+key, 1, lockTTL).Result()
	if err != nil {
		return "", err
	}
	if !locked {
		time.Sleep(time.Millisecond)
		return a.get(ctx, id)
	}
	value, ttl, err := a.query(ctx, id)
	if err != nil {
		return "", err
	}
	store := a.redis.Pipeline()
	store.Set(ctx, key, value, ttl)
	store.Del(ctx, "lock:"+key)
	_, err = store.Exec(ctx)
	return value, err
}

// mget loads what Redis lacks one key at a time, or else as one batch.
func (a *aside) mget(ctx context.Context, ids []int, batched bool) ([]string, error) {
	values, missed, err := mgetProducts(ctx, a.redis, ids)
	if err != nil || len(missed) == 0 {
		return values, err
	}
	var loaded map[int]string
	if batched {
		missing := make([]int, len(missed))
		for n, i := range missed {
			missing[n] = ids[i]
		}
		if loaded, err = a.loadBatch(ctx, missing); err != nil {
			return nil, err
		}
	}
	for _, i := range missed {
		var found bool
		if values[i], found = loaded[ids[i]]; !found {
			if values[i], err = a.loadLocked(ctx, ids[i]); err != nil {
				return nil, err
			}
		}
	}
	return values, nil
}

// loadBatch loads the ids whose locks it gets, in three round trips.
func (a *aside) loadBatch(ctx context.Context, ids []int) (map[int]string, error) {
	pipe, locks := a.redis.Pipeline(), make([]*redis.BoolCmd, len(ids))
	for i, id := range ids {
		locks[i] = pipe.SetNX(ctx, "lock:"+productKey(id), 1, lockTTL)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	var locked []int
	var names []string
	for i, id := range ids {
		if locks[i].Val() {
			locked, names = append(locked, id), append(names, "lock:"+productKey(id))
		}
	}
	if len(locked) == 0 {
		return nil, nil
	}
	rows, _ := a.pool.Query(ctx, productColumns+" WHERE id = ANY($1)", locked) // the error comes with the rows
	products, err := pgx.CollectRows(rows, pgx.RowToStructByPos[product])
	if err != nil {
		return nil, err
	}
	values := make(map[int]string, len(products))
	for _, p := range products {
		values[p.ID] = p.encode()
		pipe.Set(ctx, productKey(p.ID), values[p.ID], a.ttl)
	}
	pipe.Del(ctx, names...)
	_, err = pipe.Exec(ctx)
	return values, err
}

// mgetProducts also returns the places that were nil.
func mgetProducts(ctx context.Context, client *redis.Client, ids []int) (values []string, missed []int, err error) {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = productKey(id)
	}
	replies, err := client.MGet(ctx, keys...).Result()
	values = make([]string, len(ids))
	for i, reply := range replies {
		var found bool
		if values[i], found = reply.(string); !found {
			missed = append(missed, i)
		}
	}
	return values, missed, err
}

// getOnce shares a query among this process's readers, and does without Redis when it is down.
func (a *aside) getOnce(ctx context.Context, id int) (string, error) {
	key := productKey(id)
	if value, err := a.redis.Get(ctx, key).Result(); err == nil {
		return value, nil
	}
	value, err, _ := a.flights.Do(key, func() (any, error) {
		value, ttl, err := a.query(ctx, id)
		if err == nil {
			a.redis.Set(ctx, key, value, ttl) // the reader has its value even if this fails
		}
		return value, err
	})
	return value.(string), err
}

// asideCommand makes this program one application process of a drill. It answers
// GET as a node does, so that the same clients can drive both.
const asideCommand = "cache-aside"

// asideProcess is the argument of asideCommand, as JSON.
type asideProcess struct {
	Listen, Redis, Database, Query string
	TTL                            time.Duration
}

func serveAside(argument string) error {
	var p asideProcess
	if err := json.Unmarshal([]byte(argument), &p); err != nil {
		return err
	}
	// With retries, each read would wait out their pauses while Redis is down.
	client := redis.NewClient(&redis.Options{Addr: p.Redis, MaxRetries: -1, DialerRetries: 1, PoolSize: 64})
	a := &aside{redis: client, ttl: p.TTL}
	if err := a.connectPostgres(p.Database, p.Query, (poolSize+drillProcesses-1)/drillProcesses); err != nil {
		return err
	}
	return redcon.ListenAndServe(p.Listen, func(conn redcon.Conn, cmd redcon.Command) {
		id, err := strconv.Atoi(strings.TrimPrefix(string(cmd.Args[len(cmd.Args)-1]), productPrefix))
		var value string
		if err == nil {
			value, err = a.getOnce(context.Background(), id)
		}
		switch {
		case err != nil:
			conn.WriteError("ERR " + err.Error())
		case value == "":
			conn.WriteNull()
		default:
			conn.WriteBulkString(value)
		}
	}, nil, nil)
}
