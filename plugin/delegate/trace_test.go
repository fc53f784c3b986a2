package delegate

import (
	"testing"

	"cni-ledger/internal/node/kernel"
)

func TestIsDaemon(t *testing.T) {
	noted := Trace{PID: 10, Session: 5, Stdio: [3]uint64{1, 2, 3}}
	for name, c := range map[string]struct {
		trace   Trace
		session int
		pipes   []uint64
		want    bool
	}{
		"its own session, and no pipe":      {noted, 20, nil, true},
		"its parent's, and a log of theirs": {noted, 19, []uint64{9}, true},
		"it keeps stderr":                   {noted, 20, []uint64{9, 3}, false},
		"the call's session":                {noted, 5, nil, false},
		"the pipes were not noted":          {Trace{PID: 10, Session: 5}, 20, []uint64{9}, false},
		"nothing was noted, and it leads":   {Trace{}, 20, nil, true},
		"nothing was noted, and it follows": {Trace{}, 5, nil, false},
	} {
		process := kernel.Stat{PID: 20, Session: c.session}
		if got := c.trace.isDaemon(process, false, func() []uint64 { return c.pipes }); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
