package upstream

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
)

// A client's SCAN of a Redis Cluster has one cursor of 64 bits for a master and that master's own
// cursor, which may have 64 bits itself. The client may go on at any node, so no node remembers it:
//
//	the master's is below 2^53:               that, with the master's index in the low ten bits
//	the first master's has its top bit set:   that, as it is
//	any other:                                a random number with parkedIndex; Redis keeps what it stands for

const (
	indexBits   = 10
	parkedIndex = 1<<indexBits - 1
	topBit      = 1 << 63

	cursorPrefix, cursorSeconds = ourPrefix + "cursor:", "3600"
)

// ErrNoSuchCursor is for a number that no node has handed out, or that has been forgotten.
var ErrNoSuchCursor = errors.New("invalid cursor")

// ScanPosition is how far a scan of all masters has come.
type ScanPosition struct {
	Master int // indexes Everywhere
	Cursor uint64
}

// IsCursor reports a key that stands for a cursor. A scan leaves them out, or it could delete its own.
func IsCursor(name string) bool { return strings.HasPrefix(name, cursorPrefix) }

func isParked(cursor uint64) bool { return cursor < topBit && cursor&parkedIndex == parkedIndex }

func cursorKey(cursor uint64) string { return cursorPrefix + strconv.FormatUint(cursor, 10) }

// CursorFor is the client's next cursor, given its last. It may wait for Redis.
func (r *Redis) CursorFor(at ScanPosition, last uint64) (uint64, error) {
	switch {
	case at.Cursor < topBit>>indexBits && at.Master < parkedIndex:
		return at.Cursor<<indexBits | uint64(at.Master), nil
	case at.Cursor >= topBit && at.Master == 0:
		return at.Cursor, nil
	}
	cursor := rand.Uint64N(topBit) | parkedIndex
	_, err := r.askAboutKey(keepWaiting, "SET", cursorKey(cursor), fmt.Sprint(at.Master, at.Cursor, last), "EX", cursorSeconds)
	return cursor, err
}

// PositionOf is the inverse of CursorFor. A cursor can be used again until the next one has been.
func (r *Redis) PositionOf(cursor uint64) (at ScanPosition, err error) {
	switch {
	case cursor >= topBit:
		return ScanPosition{0, cursor}, nil
	case !isParked(cursor):
		return ScanPosition{int(cursor & parkedIndex), cursor >> indexBits}, nil
	}
	kept, err := r.askAboutKey(keepWaiting, "GET", cursorKey(cursor))
	if err != nil {
		return at, err
	}
	var last uint64
	if _, err := fmt.Sscan(kept.String(), &at.Master, &at.Cursor, &last); err != nil || at.Master < 0 {
		return at, ErrNoSuchCursor
	}
	if isParked(last) {
		sendUnawaited(r.Master(cursorKey(last)).Link(0).Writes(), "DEL", cursorKey(last))
	}
	return at, nil
}
