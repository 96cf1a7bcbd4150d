package loader

import (
	"errors"
	"time"
)

// drainTime is how long the rest of a result that is over a limit is read, to keep its connection.
const drainTime = 50 * time.Millisecond

func overLimit(err error) bool { return errors.Is(err, errTooLarge) || errors.Is(err, errManyElements) }

// A drain decides when to close a connection instead. The server is sending
// rows, so its next write fails and ends the statement.
type drain struct{ deadline time.Time }

// tooLong is called for each row that is thrown away, with the sink's error.
func (d *drain) tooLong(outcome error) bool {
	if d.deadline.IsZero() {
		d.deadline = time.Now().Add(drainTime)
	}
	return overLimit(outcome) && time.Now().After(d.deadline)
}
