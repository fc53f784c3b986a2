package plugin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"cni-ledger/state"
)

// validAttachmentsKeys are the specification's spelling and libcni's earlier one.
var validAttachmentsKeys = []string{"cni.dev/valid-attachments", "cni.dev/attachments"}

func (r *request) gc() (failures error) {
	if r.nested() {
		return nil
	}
	// A list that cannot be read must not pass for a shorter one.
	if err := cmp.Or(r.config.badKeys, r.config.badChain); err != nil {
		return err
	}
	policy := Policy{Grace: new(time.Duration), network: r.key.Network}
	if r.config.valid != nil {
		policy.listed = r.config.listed()
	}
	outcomes, err := r.Sweep(context.Background(), policy)
	for _, outcome := range outcomes {
		if outcome.Err != nil && outcome.Record != nil {
			failures = joinErrors(failures, fmt.Errorf("%s: %w", outcome.Record.Key, outcome.Err))
		}
	}
	r.watch(nil)
	// Without a list, host-local would free every address. CRI-O sends none
	// for networks that have live pods.
	if err != nil || r.config.valid == nil {
		return joinErrors(failures, ioFailure(err))
	}

	valid, err := r.withSpared()
	if err != nil {
		r.warn(r.key, fmt.Sprintf("GC is not forwarded, as it could free a live pod's address: %v", err))
		return failures
	}
	return joinErrors(failures, r.forward("GC", state.Object{validAttachmentsKeys[0]: valid, validAttachmentsKeys[1]: valid}))
}

func (c *Config) listed() map[state.Name]bool {
	listed := map[state.Name]bool{}
	for _, valid := range c.valid {
		listed[state.Key{Network: c.Network, ContainerID: valid.ContainerID, IfName: valid.IfName}.Name()] = true
	}
	return listed
}

// withSpared returns the runtime's list and what the ledger still holds. It
// looks afresh, to cover an ADD that began during the sweep.
func (r *request) withSpared() (json.RawMessage, error) {
	names, err := r.allNames()
	if err != nil {
		return nil, err
	}
	valid, listed := slices.Clone(r.config.valid), r.config.listed()
	for _, name := range names {
		if !name.InNetwork(r.key.Network) || listed[name] {
			continue
		}
		rec, err := r.store.Read(name)
		switch {
		case err != nil:
			return nil, err
		case rec == nil && r.store.HasPin(name):
			return nil, fmt.Errorf("the pin %s has no record", r.store.PinPath(name))
		case rec == nil:
		case rec.State == state.Adding || rec.State == state.Attached || r.store.Busy(name),
			rec.State == state.Removing && rec.Options.StopOnDelError:
			valid = append(valid, types.GCAttachment{ContainerID: rec.ContainerID, IfName: rec.IfName})
		}
	}
	return json.Marshal(valid)
}
