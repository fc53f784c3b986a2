package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cni-ledger/internal/netconf"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A call is one verb for one delegate.
type call struct {
	verb     string
	position int
	netns    string
	// plugin, if set, gets the delegate's input in its place.
	plugin string
	// chain, if set, is used in place of the record's.
	chain *state.Chain
	// extra is added to the delegate's config.
	extra state.Object
	// input, if set, is given in place of that config.
	input []byte
	// token and started are set for a call that is kept in the record.
	token   string
	started func(delegate.Trace)
}

// invoke makes a call and logs it.
func (l *Ledger) invoke(ctx context.Context, rec *state.Record, c call) (output []byte, err error) {
	chain := cmp.Or(c.chain, &rec.Chain)
	d := chain.Delegates[c.position]
	plugin := cmp.Or(c.plugin, d.Type)
	config := netconf.Input(rec.Network, chain, d)
	maps.Copy(config, c.extra)
	event := state.Event{Time: time.Now(), Op: c.verb, Key: rec.Key, Delegate: plugin}
	defer func() {
		err = netconf.Redact(err, config)
		if c.verb != "STATUS" || err != nil {
			l.store.Log(event.Finish(err))
		}
	}()

	cniPath := joinPaths(l.cniPath, rec.CNIPath)
	binary, err := delegate.Find(plugin, cniPath)
	if err != nil {
		return nil, notStarted(err)
	}
	process := delegate.Call{
		Binary: binary,
		Env: []string{
			"CNI_COMMAND=" + c.verb, "CNI_CONTAINERID=" + rec.ContainerID, "CNI_IFNAME=" + rec.IfName,
			"CNI_NETNS=" + c.netns, "CNI_ARGS=" + rec.CNIArgs, "CNI_PATH=" + cniPath,
		},
		Stdin:   netconf.Parts(config),
		Stderr:  l.messages,
		Timeout: d.Timeout,
		Token:   cmp.Or(c.token, delegate.NewToken(string(rec.Name()))),
		Started: c.started,
	}
	if c.input != nil {
		process.Stdin = [][]byte{c.input}
	}
	if path := joinPaths(rec.Path, os.Getenv("PATH")); path != os.Getenv("PATH") {
		process.Env = append(process.Env, "PATH="+path)
	}
	if rec.NetnsOverride {
		process.Env = append(process.Env, "CNI_NETNS_OVERRIDE=1")
	}
	return process.Run(ctx)
}

// beginCall announces an ADD or DEL in the record, so that whoever comes after
// a kill can end its processes, and an ADD can wait for a late one.
func (a *attachment) beginCall(info state.CallInfo) error {
	info.Began, info.PIDNamespace = time.Now().UTC(), pin.CurrentView().PID
	a.rec.Call, a.rec.CallInfo = &state.Call{Token: delegate.NewToken(string(a.name))}, info
	err := a.save()
	if info.Exclusive {
		a.publish()
	}
	return err
}

// runCall makes the call that beginCall announced.
func (a *attachment) runCall(ctx context.Context, c call) ([]byte, error) {
	c.token = a.rec.Call.Token
	c.started = func(trace delegate.Trace) {
		a.rec.Call = (*state.Call)(&trace)
		a.trySave()
	}
	output, err := a.ledger.invoke(ctx, a.rec, c)
	if !errors.Is(err, delegate.ErrStillRunning) {
		a.endCall()
	}
	return output, err
}

func (a *attachment) endCall() { a.rec.Call, a.rec.CallInfo = nil, state.CallInfo{} }

// joinPaths appends to a search path the directories of another that it lacks.
func joinPaths(first, second string) string {
	dirs := filepath.SplitList(first)
	for _, dir := range filepath.SplitList(second) {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}

func notStarted(err error) error { return fmt.Errorf("%w: %w", delegate.ErrNotStarted, err) }
