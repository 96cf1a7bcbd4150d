package reply

// A reply that waits for another client may wait for a command behind it, on a connection that many
// share. So it is set aside: it leaves a gap in the output, and the commands behind it run as if it had been sent.

// gapBytes is about what a gap costs, besides the output behind it.
const gapBytes = 1 << 10

// Waiting is a Pending that may come to wait for another client. Its Bell is rung when it is Ready.
type Waiting interface {
	Pending
	// Waits reports that it does, and for nothing else.
	Waits() bool
	// SetAside says that it no longer has a place in the queue.
	SetAside()
	// Hurry ends its wait.
	Hurry()
}

type gap struct {
	Waiting
	after []byte // the output up to the next gap
}

// headWaits returns the first pending reply if it is to be set aside.
func (q *Queue) headWaits() Waiting {
	if w, ok := q.pending[0].Pending.(Waiting); ok && !q.pending[0].hurried && w.Waits() {
		return w
	}
	return nil
}

// setHeadAside reports whether it did. A reply that there is no room for keeps its place, and is hurried.
func (q *Queue) setHeadAside() bool {
	w := q.headWaits()
	if w == nil {
		return false
	}
	if q.state.impatient || !q.inbox.payer.Admit(gapBytes) {
		q.pending[0].hurried = true
		w.Hurry()
		return false
	}
	q.Flush()
	q.gaps = append(q.gaps, gap{Waiting: w})
	w.SetAside()
	return true
}

// holdBehindGaps reports whether p has to wait behind a gap. If there is no room for that, the gaps are closed first.
func (q *Queue) holdBehindGaps(p []byte) bool {
	if len(q.gaps) == 0 {
		return false
	}
	if !q.inbox.payer.Admit(len(p)) {
		q.closeGaps()
		return false
	}
	last := &q.gaps[len(q.gaps)-1]
	last.after = append(last.after, p...)
	return true
}

func (q *Queue) gapReady() bool { return len(q.gaps) > 0 && q.gaps[0].Ready() }

// fillGaps writes the replies whose wait is over, and what follows them. It reports whether there was one.
func (q *Queue) fillGaps() bool {
	if !q.gapReady() {
		return false
	}
	gaps, later, tail := q.gaps, q.out.ready, q.tail
	q.gaps, q.out.ready, q.tail = nil, nil, &q.out.ready
	for ; len(gaps) > 0 && gaps[0].Ready(); gaps[0], gaps = (gap{}), gaps[1:] {
		gaps[0].Render()
		q.send(gaps[0].after)
		q.inbox.payer.Release(gapBytes + len(gaps[0].after))
	}
	q.Flush()
	q.gaps, q.out.ready, q.tail = gaps, later, tail
	return true
}

// closeGaps returns once there are none.
func (q *Queue) closeGaps() {
	if len(q.gaps) == 0 {
		return
	}
	for _, g := range q.gaps {
		g.Hurry()
	}
	for q.fillGaps(); len(q.gaps) > 0; q.fillGaps() {
		<-q.signal
	}
	q.Ring() // a signal may have been for another reply
}

// EndWaits has no reply wait for another client any more.
func (q *Queue) EndWaits() {
	q.state.impatient = true
	q.closeGaps()
}

// Settled reports that no reply is pending, but for those that were set aside.
func (q *Queue) Settled() bool { return len(q.pending) == 0 }

// PushesBehindGaps reports that a message has had to wait for a reply that is not out yet.
func (q *Queue) PushesBehindGaps() bool { return q.state.pushesWait }

// BehindGaps reports that the next command cannot run before a reply that was set aside is out.
func (q *Queue) BehindGaps() bool { return q.state.suspended && len(q.pending) == 0 && len(q.gaps) > 0 }
