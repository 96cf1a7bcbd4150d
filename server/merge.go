package server

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
)

// merge joins the replies of a command's parts, none of which is an error. It gets the arguments of a command with no keys.
type merge func(replies []resp.Value, args [][]byte) resp.Value

func mergeSame(replies []resp.Value, _ [][]byte) resp.Value { return replies[0] }

func mergeSum(replies []resp.Value, _ [][]byte) resp.Value {
	var sum int64
	for _, reply := range replies {
		n, _ := reply.Int()
		sum += n
	}
	return resp.Int(sum)
}

func mergeLists(replies []resp.Value, _ [][]byte) resp.Value {
	var all []byte
	total := 0
	for _, reply := range replies {
		count, children := reply.Children()
		all, total = append(all, children...), total+count
	}
	return append(redcon.AppendArray(nil, total), all...)
}

// mergeEvery is 1 wherever every reply is.
func mergeEvery(replies []resp.Value, _ [][]byte) resp.Value {
	flags := replies[0].Elements()
	for _, reply := range replies[1:] {
		for i, flag := range reply.Elements() {
			if n, _ := flag.Int(); n == 0 && i < len(flags) {
				flags[i] = flag
			}
		}
	}
	return arrayOf(flags)
}

func mergeAny(replies []resp.Value, _ [][]byte) resp.Value {
	if found := slices.DeleteFunc(slices.Clone(replies), resp.Value.IsNull); len(found) > 0 {
		return found[rand.IntN(len(found))]
	}
	return replies[0]
}

func mergeLeast(replies []resp.Value, _ [][]byte) resp.Value {
	return slices.MinFunc(replies, compareInts)
}

func mergeDistinct(replies []resp.Value, _ [][]byte) resp.Value {
	all := mergeLists(replies, nil).Elements()
	slices.SortFunc(all, slices.Compare)
	return arrayOf(slices.CompactFunc(all, slices.Equal))
}

// mergeSubscribers joins lists of channels and their counts.
func mergeSubscribers(replies []resp.Value, args [][]byte) resp.Value {
	pairs := replies[0].Elements()
	for _, reply := range replies[1:] {
		more := reply.Elements()
		for i := 1; i < min(len(pairs), len(more)); i += 2 {
			both := []resp.Value{pairs[i], more[i]}
			if isWord(args[1], "NUMSUB") && isEventChannel(pairs[i-1].String()) { // its subscribers are on every master
				pairs[i] = slices.MaxFunc(both, compareInts)
			} else {
				pairs[i] = mergeSum(both, nil)
			}
		}
	}
	return arrayOf(pairs)
}

// mergeLogs keeps the newest entries of a SLOWLOG GET or a COMMANDLOG GET, as many as it asks for.
func mergeLogs(replies []resp.Value, args [][]byte) resp.Value {
	entries, count := mergeLists(replies, nil).Elements(), int64(10)
	loggedAt := func(entry resp.Value) resp.Value {
		if fields := entry.Elements(); len(fields) > 1 {
			return fields[1]
		}
		return nil
	}
	slices.SortStableFunc(entries, func(a, b resp.Value) int { return compareInts(loggedAt(b), loggedAt(a)) })
	if len(args) > 2 {
		count, _ = integer(args[2])
	}
	if count >= 0 {
		entries = entries[:min(count, int64(len(entries)))]
	}
	return arrayOf(entries)
}

// mergeKilled also takes errors. It prefers a success, and then any reason but that no script runs.
func mergeKilled(replies []resp.Value, _ [][]byte) resp.Value {
	if at := slices.IndexFunc(replies, func(reply resp.Value) bool { return !reply.IsError() }); at >= 0 {
		return replies[at]
	}
	return replies[max(slices.IndexFunc(replies, func(reply resp.Value) bool { return reply.Code() != "NOTBUSY" }), 0)]
}

func compareInts(a, b resp.Value) int {
	x, _ := a.Int()
	y, _ := b.Int()
	return cmp.Compare(x, y)
}

func arrayOf(elements []resp.Value) resp.Value {
	out := redcon.AppendArray(nil, len(elements))
	for _, element := range elements {
		out = append(out, element...)
	}
	return out
}
