package change

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAwaitEndsWithTheStateOrTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			s     Signal
			state atomic.Int32
		)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		reached := make(chan bool, 2)
		for _, want := range []int32{2, 3} {
			go func() { reached <- s.Await(ctx, func() bool { return state.Load() == want }) }()
		}
		for want := range 2 {
			state.Add(1)
			s.Notify()
			if synctest.Wait(); len(reached) != want {
				t.Fatalf("%d waits ended at state %d", len(reached), state.Load())
			}
		}
		if first, second := <-reached, <-reached; !first || second {
			t.Errorf("the waits gave %v and %v", first, second)
		}
	})
}
