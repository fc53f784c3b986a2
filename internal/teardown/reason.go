package teardown

import (
	"time"

	"cni-ledger/state"
)

// A Trigger is what led to a teardown.
type Trigger int

const (
	// Rollback is an ADD that failed.
	Rollback Trigger = iota
	// RuntimeDel is the runtime's own DEL.
	RuntimeDel
	// Unasked is a sweep, or an ADD that clears away a predecessor under another key.
	Unasked
	// Replacement is an ADD under the same key.
	Replacement
	// Command is an operator's word.
	Command
)

// isLate reports whether the plain chain would send no DEL at all.
func (t Trigger) isLate() bool { return t > RuntimeDel }

// A Reason is why an attachment is being torn down.
type Reason struct {
	Trigger Trigger
	Cause   string
	// CallerChain is the config of the runtime's DEL.
	CallerChain *state.Chain
	// FirstStep is the position of the delegate whose shim has the DEL. Those before it get calls of their own.
	FirstStep int
	// Netns is that DEL's CNI_NETNS, as it came. WithoutNetns is set if it does not name the namespace.
	Netns        string
	WithoutNetns bool
	// PodIsDead is the runtime's word that the namespace is no pod's, though it may still be named.
	PodIsDead bool
	// Since, if set, is when the teardown fell due; maxHold counts from there.
	Since time.Time

	// Disowned is set by Run if the guard had it drop the record with no DEL.
	Disowned bool
}
