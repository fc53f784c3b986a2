package plugin

import (
	"context"
	"io"
	"time"

	"cni-ledger/internal/attachment"
	"cni-ledger/internal/detach"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/node"
	"cni-ledger/internal/reaper"
	"cni-ledger/internal/teardown"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// These names are kept for importers. Their documentation is with what they stand for.
//
//nolint:revive // One comment serves them all.
type (
	Config         = netconf.Config
	Fate           = liveness.Fate
	Verdict        = liveness.Verdict
	Policy         = reaper.Policy
	Action         = reaper.Action
	Outcome        = reaper.Outcome
	ReleaseOptions = teardown.ReleaseOptions
)

// The released constants. In doubt, a Ledger's verdict is Alive.
const (
	Type               = netconf.Type
	MaxConfig          = netconf.MaxConfig
	MaxDelegates       = netconf.MaxDelegates
	DefaultOrphanGrace = netconf.DefaultOrphanGrace

	InFlight  = liveness.InFlight
	Alive     = liveness.Alive
	Abandoned = liveness.Abandoned
	Dead      = liveness.Dead

	Keep     = reaper.Keep
	Wait     = reaper.Wait
	TearDown = reaper.TearDown
	Unpin    = reaper.Unpin
	SetAside = reaper.SetAside
)

// The released variables.
var (
	SpecVersions = netconf.SpecVersions
	ErrAlive     = teardown.ErrAlive
)

// ParseConfig reads the ledger's entry. Err tells whether it is fit for an ADD.
func ParseConfig(data []byte) *Config { return netconf.Parse(data) }

// DelegateConfig returns the config that a record's delegate gets, short of prevResult.
func DelegateConfig(rec *state.Record, position int) state.Object {
	return netconf.DelegateConfig(rec, position)
}

// A Ledger acts on the attachments of one store, outside a CNI call.
type Ledger struct{ engine *attachment.Ledger }

// NewLedger returns a ledger. Warnings and what delegates say on stderr go to
// messages, possibly from several goroutines.
func NewLedger(store state.Store, messages io.Writer) *Ledger {
	return &Ledger{&attachment.Ledger{Store: store, Messages: messages}}
}

// Judge gives the verdict on a record without locking it. One census can serve many records.
func (l *Ledger) Judge(rec *state.Record, census *pin.Census) Verdict {
	return liveness.Observer{Store: l.engine.Store, Node: node.Local{Census: census}}.JudgeUnlocked(rec).Published()
}

// Sweep makes one pass over the ledger and tears down what is dead.
func (l *Ledger) Sweep(ctx context.Context, policy Policy) ([]Outcome, error) {
	outcomes, err := reaper.Sweep(ctx, l.engine, policy)
	for i := range outcomes {
		outcomes[i].Verdict = outcomes[i].Verdict.Published()
	}
	return outcomes, err
}

// Release tears an attachment down now.
func (l *Ledger) Release(ctx context.Context, key state.Key, options ReleaseOptions) error {
	return teardown.Release(ctx, l.engine, key, options)
}

// Disown drops the pins and records of a network's live attachments without any DEL.
func (l *Ledger) Disown(ctx context.Context, network string) (dropped int, failures error) {
	return teardown.DisownNetwork(ctx, l.engine, network)
}

// RunReaper reaps until the ledger is empty. It returns at once if another reaper is doing so.
func (l *Ledger) RunReaper(strayGrace time.Duration) error {
	return detach.Serve(l.engine.Store, strayGrace, l.engine.Messages)
}
