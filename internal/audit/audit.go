// Package audit finds what dead pods have left on a node, whether or not they
// passed through the ledger, and gives it back.
//
// evidence.go looks at the node, judge.go says what may be live, leaks.go lists
// the rest, and fix.go acts on that list.
package audit

import (
	"io"
	"net/netip"
	"time"

	"cni-ledger/internal/claims"
	"cni-ledger/internal/hostlocal"
	"cni-ledger/state"
)

// An Auditor is what is known of a node before a look at it.
type Auditor struct {
	// Networks are the chains in the node's configs, by name.
	Networks map[string]state.Chain
	// Stores are the ledgers that those use.
	Stores  []state.Store
	CNIPath string
	// MinAge spares whatever is younger.
	MinAge time.Duration
	// Messages gets warnings, and what plugins say on stderr.
	Messages io.Writer
}

// A Kind is a kind of leak.
type Kind string

// The kinds.
const (
	Address    Kind = "address"
	Attachment Kind = "attachment"
	Rule       Kind = "rule"
)

// A Leak is one thing that a dead pod has left.
type Leak struct {
	Kind        Kind   `json:"kind"`
	Network     string `json:"network"`
	ContainerID string `json:"containerID"`
	Address     string `json:"address"`
	Reason      string `json:"reason"`
	// Pod is namespace/name, where a cache or the ledger knows.
	Pod string `json:"pod,omitempty"`
	// Since is when its pod was added, if that is known.
	Since time.Time `json:"since,omitzero"`
	// Kept says why a fix leaves it.
	Kept string `json:"kept,omitempty"`

	// One of these is the thing itself.
	lease   *hostlocal.Lease
	entry   *claims.Entry
	damaged *damagedEntry
	rules   *ruleSet
	// awaitsDel is set while an entry or a record of its container can still reach it.
	awaitsDel bool
}

// A Report is the outcome of one look at the node.
type Report struct {
	Networks []Network
	Leaks    []Leak
	// Unchecked names what could not be judged.
	Unchecked []string
	// Young counts what looks dead, and is spared only for its age.
	Young int
}

// A Network sums up one network.
type Network struct {
	Name  string
	Pools []Fill
	// Live counts its live attachments, and Protected those of them that the ledger holds.
	Live, Protected int
}

// A Fill says how full a pool is.
type Fill struct {
	// Pool is nil for leases that no known pool has.
	Pool hostlocal.Pool
	Used int
	// guessed is set if no config gives the pool.
	guessed bool
}

// Run looks at the node, and changes nothing.
func (a *Auditor) Run() (*Report, error) {
	e, err := a.gather()
	if err != nil {
		return nil, err
	}
	j := newJudge(e, a.MinAge)
	return j.report(j.leaks()), nil
}

func (j *judge) report(leaks []Leak) *Report {
	return &Report{Networks: j.networks(), Leaks: leaks, Unchecked: j.unchecked(), Young: j.young}
}

func firstText(addresses []netip.Addr) string {
	if len(addresses) == 0 {
		return ""
	}
	return addresses[0].String()
}
