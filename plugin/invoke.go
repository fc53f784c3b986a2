package plugin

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

// invoke makes a call and logs it. ADD and DEL are noted in the record while
// they run, so that whoever comes after a kill can end their processes.
func (a *attachment) invoke(ctx context.Context, c call) (output []byte, err error) {
	rec := a.rec
	d := rec.Chain.Delegates[c.position]
	plugin := cmp.Or(c.plugin, d.Type)
	config := DelegateConfig(rec, c.position)
	maps.Copy(config, c.extra)
	event := state.Event{Time: time.Now(), Op: c.verb, Key: rec.Key, Delegate: plugin}
	defer func() {
		err = redact(err, config)
		if c.verb != "STATUS" || err != nil {
			a.store.Log(event.Finish(err))
		}
	}()

	cniPath := joinPaths(a.cniPath, rec.CNIPath)
	binary, err := delegate.Find(plugin, cniPath)
	if err != nil {
		return nil, notStarted(err)
	}
	run := delegate.Call{
		Binary: binary,
		Env: []string{
			"CNI_COMMAND=" + c.verb, "CNI_CONTAINERID=" + rec.ContainerID, "CNI_IFNAME=" + rec.IfName,
			"CNI_NETNS=" + c.netns, "CNI_ARGS=" + rec.CNIArgs, "CNI_PATH=" + cniPath,
		},
		Stdin:   parts(config),
		Stderr:  a.messages,
		Timeout: d.Timeout,
		Token:   delegate.NewToken(string(a.name)),
	}
	if path := joinPaths(rec.Path, os.Getenv("PATH")); path != os.Getenv("PATH") {
		run.Env = append(run.Env, "PATH="+path)
	}
	if c.verb != "ADD" && c.verb != "DEL" {
		return run.Run(ctx)
	}

	rec.Call = &state.Call{Token: run.Token}
	if err := a.save(); err != nil && c.verb == "ADD" {
		rec.Call = nil
		return nil, notStarted(ioFailure(err))
	}
	run.Started = func(trace delegate.Trace) {
		rec.Call = (*state.Call)(&trace)
		a.note()
	}
	output, err = run.Run(ctx)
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
