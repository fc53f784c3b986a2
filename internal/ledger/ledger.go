// Package ledger is the engine. add.go is the transaction, teardown.go undoes
// an attachment, and sweep.go finds the dead ones.
//
// It undoes only what its delegates' DEL undoes, with one exception: vacate.go
// does for an abandoned namespace what our pin kept the kernel from doing.
package ledger

import (
	"fmt"
	"io"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A Caller is whoever the ledger is working for.
type Caller int

const (
	// Operator is a command, from a person or a timer. It may run in a
	// container that sees only part of the node.
	Operator Caller = iota
	// Runtime is a CNI call, which must be answered even if a delegate hangs.
	Runtime
	// Reaper sees the node as the runtime did, and watches it over time.
	Reaper
)

// operatorWait is how long a command waits for an operation in progress.
const operatorWait = 30 * time.Second

// A Ledger acts on the attachments of one store.
type Ledger struct {
	store    state.Store
	caller   Caller
	messages io.Writer
	// lockWait bounds the wait for another operation on an attachment.
	lockWait time.Duration
	// cniPath is searched for delegates before a record's own.
	cniPath string
}

// New returns a ledger. Warnings and what delegates say on stderr go to
// messages, possibly from several goroutines.
func New(store state.Store, caller Caller, messages io.Writer) *Ledger {
	return &Ledger{store: store, caller: caller, messages: messages, lockWait: operatorWait}
}

func (l *Ledger) warn(key state.Key, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	l.store.Log(state.Event{Time: time.Now(), Op: "warning", Key: key, Note: text})
	_, _ = fmt.Fprintf(l.messages, "%s: warning: %s\n", netconf.Type, state.Printable(text))
}

func (l *Ledger) index() claims.Index { return claims.Index{Store: l.store} }

// observer returns one that has not looked at the node yet.
func (l *Ledger) observer() liveness.Observer {
	return liveness.Observer{Store: l.store, Census: new(pin.Census), ForRuntime: l.caller == Runtime}
}
