//go:build clients

package cluster_test

import (
	"errors"
	"fmt"
	"time"

	"tiercache/internal/testbed"
)

// publish must reach a subscriber on every master.
func (u use) publish() error {
	var subscribers []*testbed.Conn
	for _, m := range u.side.masters() {
		conn := m.Dial()
		defer conn.Close()
		conn.Do("SUBSCRIBE", u.name)
		subscribers = append(subscribers, conn)
	}
	c := u.begin("publish", u.name)
	if _, err := c.wait(); err != nil {
		return err
	}
	for _, conn := range subscribers {
		message, err := conn.TryReceive(testbed.Patience)
		if err != nil {
			return fmt.Errorf("a subscriber heard nothing: %w", err)
		}
		if parts := message.Elements(); len(parts) != 3 || parts[2].String() != c.id {
			return fmt.Errorf("a subscriber heard %q", message)
		}
	}
	return nil
}

// A subscription waits for its first message.
type subscription struct {
	call
	channel string
}

func subscribe(a *app, op, channel string) subscription {
	channel = a.name + ":" + channel
	return subscription{a.begin(op, channel), channel}
}

// hear publishes until the app answers, since nothing says when it has subscribed.
func (sub subscription) hear(s side) error {
	publish := map[string]string{"subscribe": "PUBLISH", "ssubscribe": "SPUBLISH"}[sub.op]
	heard := make(chan error, 1)
	go func() { heard <- sub.expect([]string{sub.channel}, sub.id) }()
	for {
		select {
		case err := <-heard:
			return err
		case <-time.After(20 * time.Millisecond):
			for _, m := range s.masters() { // only one may take a sharded channel
				m.Do(publish, sub.channel, sub.id)
			}
		}
	}
}

// outlasts checks a subscription from before a fault. The client may report that it has ended, but must not go deaf in silence.
func (sub subscription) outlasts(s side) error {
	if err := sub.hear(s); errors.Is(err, errUnanswered) {
		return fmt.Errorf("went deaf: %w", err)
	}
	return nil
}
