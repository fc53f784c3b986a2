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

	"cni-ledger/internal/cnierr"
	"cni-ledger/internal/netconf"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
)

// A call is one verb for one delegate.
type call struct {
	verb     string
	position int
	netns    string
	// plugin, if set, gets the delegate's input in its place.
	plugin string
	// extra is added to the delegate's config.
	extra state.Object
}

// A runner runs a delegate's process for a verb.
type runner func(ctx context.Context, verb string, process delegate.Call) ([]byte, error)

// invoke makes a call and logs it.
func (l *Ledger) invoke(ctx context.Context, rec *state.Record, c call, run runner) (output []byte, err error) {
	d := rec.Chain.Delegates[c.position]
	plugin := cmp.Or(c.plugin, d.Type)
	config := netconf.DelegateConfig(rec, c.position)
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
		Token:   delegate.NewToken(string(rec.Name())),
	}
	if path := joinPaths(rec.Path, os.Getenv("PATH")); path != os.Getenv("PATH") {
		process.Env = append(process.Env, "PATH="+path)
	}
	return run(ctx, c.verb, process)
}

func runUnrecorded(ctx context.Context, _ string, process delegate.Call) ([]byte, error) {
	return process.Run(ctx)
}

// runRecorded keeps the call in the record while it runs, so that whoever comes
// after a kill can end its processes.
func (a *attachment) runRecorded(ctx context.Context, verb string, process delegate.Call) ([]byte, error) {
	rec := a.rec
	rec.Call = &state.Call{Token: process.Token}
	if err := a.save(); err != nil && verb == "ADD" {
		rec.Call = nil
		return nil, notStarted(cnierr.IO(err))
	}
	process.Started = func(trace delegate.Trace) {
		rec.Call = (*state.Call)(&trace)
		a.trySave()
	}
	output, err := process.Run(ctx)
	if !errors.Is(err, delegate.ErrStillRunning) {
		rec.Call = nil
	}
	return output, err
}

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
