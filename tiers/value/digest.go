package value

import (
	"encoding/binary"
	"math"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"tiercache/internal/resp"
)

// Digest stands for a value in a comparison. Nodes exchange it, so its Sum never changes.
type Digest struct {
	Kind Kind
	// Size counts a string's bytes, or else the elements.
	Size int
	Sum  uint64
}

// DigestOf is equal for two bodies that are one value to Redis: only a list has an order, and a score has many spellings.
func DigestOf(kind Kind, body []byte) Digest {
	switch {
	case kind == String:
		text := resp.Value(body).Bytes()
		return Digest{kind, len(text), xxhash.Sum64(text)}
	case !kind.HasElements() || len(body) == 0:
		return Digest{Kind: kind}
	}
	d := Digest{Kind: kind}
	for _, rest := resp.Value(Flat(kind, body)).Children(); len(rest) > 0; d.Size++ {
		var member, beside resp.Value
		if member, rest = resp.CutBulk(rest); kind.width() == 2 {
			beside, rest = resp.CutBulk(rest)
		}
		var detail uint64
		switch kind {
		case List:
			detail = uint64(d.Size)
		case Hash:
			detail = xxhash.Sum64(beside.Bytes())
		case ZSet:
			if score, _ := strconv.ParseFloat(string(beside.Bytes()), 64); score != 0 { // -0 is 0
				detail = math.Float64bits(score)
			}
		}
		var element [16]byte
		binary.LittleEndian.PutUint64(element[:], xxhash.Sum64(member.Bytes()))
		binary.LittleEndian.PutUint64(element[8:], detail)
		d.Sum += xxhash.Sum64(element[:])
	}
	return d
}
