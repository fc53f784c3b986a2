package plugin

import (
	"context"
	"io"
	"time"

	"cni-ledger/internal/detach"
	"cni-ledger/internal/ledger"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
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
	Policy         = ledger.Policy
	Action         = ledger.Action
	Outcome        = ledger.Outcome
	ReleaseOptions = ledger.ReleaseOptions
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

	Keep     = ledger.Keep
	Wait     = ledger.Wait
	TearDown = ledger.TearDown
	Unpin    = ledger.Unpin
	SetAside = ledger.SetAside
)

// The released variables.
var (
	SpecVersions = netconf.SpecVersions
	ErrAlive     = ledger.ErrAlive
)

// ParseConfig reads the ledger's entry. Err tells whether it is fit for an ADD.
func ParseConfig(data []byte) *Config { return netconf.Parse(data) }

// DelegateConfig returns the config that a record's delegate gets, short of prevResult.
func DelegateConfig(rec *state.Record, position int) state.Object {
	return netconf.DelegateConfig(rec, position)
}

// A Ledger acts on the attachments of one store, outside a CNI call.
type Ledger struct {
	store    state.Store
	messages io.Writer
}

// NewLedger returns a ledger. Warnings and what delegates say on stderr go to
// messages, possibly from several goroutines.
func NewLedger(store state.Store, messages io.Writer) *Ledger { return &Ledger{store, messages} }

func (l *Ledger) engine() *ledger.Ledger { return ledger.New(l.store, ledger.Operator, l.messages) }

// Judge gives the verdict on a record without locking it. One census can serve many records.
func (l *Ledger) Judge(rec *state.Record, census *pin.Census) Verdict {
	return liveness.Observer{Store: l.store, Census: census}.JudgeUnlocked(rec).Published()
}

// Sweep makes one pass over the ledger and tears down what is dead.
func (l *Ledger) Sweep(ctx context.Context, policy Policy) ([]Outcome, error) {
	outcomes, err := l.engine().Sweep(ctx, policy)
	for i := range outcomes {
		outcomes[i].Verdict = outcomes[i].Verdict.Published()
	}
	return outcomes, err
}

// Release tears an attachment down now.
func (l *Ledger) Release(ctx context.Context, key state.Key, options ReleaseOptions) error {
	return l.engine().Release(ctx, key, options)
}

// Disown drops the pins and records of a network's live attachments without any DEL.
func (l *Ledger) Disown(ctx context.Context, network string) (dropped int, failures error) {
	return l.engine().Disown(ctx, network)
}

// RunReaper reaps until the ledger is empty. It returns at once if another reaper is doing so.
func (l *Ledger) RunReaper(strayGrace time.Duration) error {
	return detach.Serve(l.store, strayGrace, l.messages)
}
