package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"

	"cni-ledger/lock"
	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
	"cni-ledger/state/pin"
)

// A request is one call from a runtime.
type request struct {
	*Ledger
	args   *skel.CmdArgs
	config *Config
	key    state.Key
	name   state.Name
	// within names the attachments whose delegate calls led to this one.
	within []state.Name
}

func newRequest(args *skel.CmdArgs, messages io.Writer) *request {
	config := ParseConfig(args.StdinData)
	if len(args.StdinData) > MaxConfig && os.Getenv("CNI_COMMAND") == "ADD" {
		config.badKeys = withCode(types.ErrInvalidNetworkConfig, errConfigTooLarge)
	}
	args.StdinData = nil
	r := &request{
		Ledger: &Ledger{store: config.Store, messages: messages, cniPath: absolutePaths(args.Path), byRuntime: true},
		args:   args,
		config: config,
		key:    state.Key{Network: config.Network, ContainerID: args.ContainerID, IfName: args.IfName},
	}
	r.name = r.key.Name()
	for _, owner := range delegate.Owners() {
		r.within = append(r.within, state.Name(owner))
	}
	return r
}

// absolutePaths keeps a list of paths meaningful to the reaper, which has
// another working directory.
func absolutePaths(list string) string {
	paths := filepath.SplitList(list)
	for i, path := range paths {
		paths[i] = absolute(path)
	}
	return strings.Join(paths, ":")
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil && path != "" && !filepath.IsAbs(path) {
		return full
	}
	return path
}

// nested reports whether a delegate of this very attachment is calling us.
func (r *request) nested() bool { return slices.Contains(r.within, r.name) }

// patience bounds a wait for another operation by the longest that one can
// take: each delegate's ADD, DEL and two fallback calls.
func (r *request) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	const longest = time.Hour
	limit := time.Minute + 4*min(r.config.timeout, longest)
	for _, d := range r.config.Chain.Delegates {
		limit += 4 * min(d.Timeout, longest)
	}
	return context.WithTimeout(ctx, limit)
}

// await takes an attachment, waiting for an operation in progress.
func (r *request) await(ctx context.Context, name state.Name) (*attachment, error) {
	ctx, cancel := r.patience(ctx)
	defer cancel()
	a, err := r.take(ctx, name)
	if errors.Is(err, lock.ErrBusy) {
		return nil, tryAgain(fmt.Errorf("%s: %w; try again", r.key, err))
	}
	return a, ioFailure(err)
}

// awaitUnless is await, but returns nils once the record shows that waiting is pointless.
func (r *request) awaitUnless(ctx context.Context, name state.Name, pointless func(*state.Record) bool) (*attachment, error) {
	ctx, cancel := r.patience(ctx)
	defer cancel()
	for {
		moment, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
		a, err := r.await(moment, name)
		cancel()
		if !errors.Is(err, lock.ErrBusy) || ctx.Err() != nil {
			return a, err
		}
		if rec, err := r.store.Read(name); err == nil && pointless(rec) {
			return nil, nil
		}
	}
}

// newRecord returns the request as a record. netns is the namespace to act on,
// or the zero ID for none.
func (r *request) newRecord(netns pin.ID, at state.State, stage state.Stage) *state.Record {
	rec := &state.Record{
		Intent: state.Intent{
			Key:     r.key,
			Created: time.Now().UTC(),
			BootID:  pin.BootID(),
			Options: r.config.Options,
			Netns:   pin.Sight(absolute(r.args.Netns), netns),
			Pin:     r.store.PinPath(r.name),
			Within:  r.within,
			Devices: devicesOf(&r.config.Chain),
			CNIArgs: r.args.Args,
			CNIPath: r.cniPath,
			Path:    os.Getenv("PATH"),
			Chain:   r.config.Chain,
		},
		Progress: state.NewProgress(at, stage, len(r.config.Chain.Delegates)),
	}
	rec.Result = r.config.prevResult
	return rec
}

// passThrough returns the request as an attachment that is neither locked nor stored.
func (r *request) passThrough() *attachment {
	return &attachment{Ledger: r.Ledger, name: r.name, rec: r.newRecord(pin.ID{}, state.Attached, state.Added)}
}

// watch makes sure that a reaper runs, if both the config and the record allow
// one. Without a record it takes a whole config, and something to watch.
func (r *request) watch(rec *state.Record) {
	allowed := len(r.config.Chain.Delegates) > 0
	if rec != nil {
		allowed = rec.Options.Reaper
	}
	if !allowed || !r.config.Options.Reaper || lock.Held(r.reaperLockPath()) || rec == nil && r.empty() {
		return
	}
	if err := r.startReaper(r.config.Options.OrphanGrace); err != nil {
		r.warn(r.key, fmt.Sprintf("the reaper could not be started, so run `%s gc` from a timer: %v", Type, err))
	}
}
