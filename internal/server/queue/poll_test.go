package queue

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestLongPollsEndTogetherAndNeverLate(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		now, wait := time.Unix(1_800_000_000, random.Int64N(1e9)), time.Duration(random.Int64N(int64(time.Minute)))
		got := alignToTick(now, wait)
		if got > wait || got < wait-wait/100 {
			t.Fatalf("a wait of %v became %v", wait, got)
		}
		if end := now.Add(got); wait >= longPoll && end.UnixNano()%int64(pollTick) != 0 {
			t.Fatalf("a wait of %v from %v ends at %v, between ticks", wait, now, end)
		}
	}
}
