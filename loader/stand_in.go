package loader

import (
	"crypto/rand"
	"slices"

	"tiercache/conf"
)

// No row equals a value that its column cannot hold, but the query may find
// something all the same: by count(*), OR, an outer join or NOT EXISTS. So it
// runs with a stand-in, which equals nothing either. If that finds no row, the
// key has none. Any other result may show the stand-in, so the load fails.

// useStandIns replaces the values at fault. It reports false if no stand-in is sure to act as they would.
func (r *request) useStandIns() bool {
	l := r.backlog.loader
	faulty, null := l.unholdable(r.args)
	for _, i := range faulty {
		switch {
		case slices.Contains(l.ordered, i):
			return false
		case null:
			r.args[i].null = true
		default:
			r.args[i].text = "x" + rand.Text() // MySQL would take a leading digit for a number
		}
	}
	r.standIn, r.alone = true, true
	return len(faulty) > 0
}

// unholdable lists the arguments that none of their columns can hold, or nothing
// if it is not sure which those are. null says that their types take no other text either.
func (l *Loader) unholdable(args []arg) (faulty []int, null bool) {
	if faulty = indexes(args, arg.notText); faulty != nil {
		return faulty, false
	}
	repeated := func(i int) bool { return slices.Contains(l.repeated, i) } // another use may hold it
	if signature := l.query.signature.Load(); signature != nil && !signature.holds(l.query, args) {
		for at, i := range l.query.order {
			if !signature.holdsAt(at, args[i]) {
				faulty = append(faulty, i)
			}
		}
		if slices.ContainsFunc(faulty, repeated) {
			return nil, false
		}
		return faulty, true
	}
	// A character set is at fault, and the error does not say where. On MySQL each column has its own.
	faulty = indexes(args, arg.beyondASCII)
	if len(faulty) != 1 || repeated(faulty[0]) && l.Database.Conf.Engine == conf.MySQL {
		return nil, false
	}
	return faulty, false
}

func indexes[T any](all []T, wanted func(T) bool) (found []int) {
	for i, item := range all {
		if wanted(item) {
			found = append(found, i)
		}
	}
	return found
}
