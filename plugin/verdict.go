package plugin

import (
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// Fate is what may be done to an attachment.
type Fate string

const (
	// InFlight attachments belong to the operation that is working on them.
	InFlight Fate = "in flight"
	// Alive attachments are left alone. In doubt, an attachment is alive.
	Alive Fate = "alive"
	// Abandoned attachments may be torn down; the reaper first waits for orphanGrace.
	Abandoned Fate = "abandoned"
	// Dead attachments may be torn down at once.
	Dead Fate = "dead"
)

// A Verdict is a fate and its reason.
type Verdict struct {
	Fate   Fate
	Reason string
}

// evidence is all that a verdict rests on.
type evidence struct {
	state state.State
	// busy: an operation holds the record.
	busy bool
	// rebooted: the boot ID differs, and no pin shows otherwise.
	rebooted bool
	// misplaced: we are not where the runtime was, so DEL from here could
	// succeed without cleaning anything.
	misplaced bool
	// named: the runtime's path still names the namespace.
	named pin.Answer
	// unlisted: the runtime's GC does not list the attachment as valid.
	unlisted bool
	// occupied: a process is in the namespace.
	occupied pin.Answer
}

// decide is the only place that tells the living from the dead.
func decide(e evidence) Verdict {
	switch {
	case e.busy:
		return Verdict{InFlight, "an operation is working on it"}
	case e.rebooted:
		return Verdict{Dead, "it is from an earlier boot"}
	case e.misplaced:
		return Verdict{Alive, "in doubt: this process is not in the runtime's network namespace, or cannot see the pin"}
	case e.state == state.Adding:
		return Verdict{Dead, "its ADD was interrupted"}
	case e.state == state.Removing:
		return Verdict{Dead, "its teardown is unfinished"}
	case e.state == state.Stuck:
		return Verdict{Dead, "its teardown is stuck"}
	case e.named == pin.Yes && !e.unlisted:
		return Verdict{Alive, "the runtime's path names its namespace"}
	case e.occupied == pin.Yes:
		return Verdict{Alive, "a process is in its namespace"}
	case e.occupied == pin.Unknown:
		return Verdict{Alive, "in doubt: the runtime's processes cannot all be seen from here"}
	case e.unlisted:
		return Verdict{Dead, "the runtime does not list it and no process is in its namespace"}
	case e.named == pin.Unknown:
		return Verdict{Alive, "in doubt: the runtime's path cannot be seen from here"}
	}
	return Verdict{Abandoned, "the runtime's path is gone and no process is in its namespace"}
}
