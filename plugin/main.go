// Package plugin implements the CNI verbs and the reaper.
//
// Three files carry the design: add.go is the transaction, teardown.go is the
// only place where an attachment is undone, and verdict.go decides whether an
// attachment is alive.
//
// The ledger can undo only what its delegates' DEL undoes. It removes no link,
// rule or address itself.
package plugin

import (
	"encoding/json"
	"os"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/version"

	"cni-ledger/state"
)

// Type is the plugin's name in a config, and the name of its binary.
const Type = "cni-ledger"

// SpecVersions are the versions of the CNI specification that the plugin speaks.
var SpecVersions = version.PluginSupports("0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0")

// Main serves the call in the environment and returns the exit status.
func Main() int {
	var messages heldStderr
	defer messages.flush()
	serve := func(op string, verb func(*request) error) func(*skel.CmdArgs) error {
		return func(args *skel.CmdArgs) error {
			began := time.Now()
			r := newRequest(args, &messages)
			err := verb(r)
			// Runtimes ask for STATUS every few seconds.
			if op != "STATUS" || err != nil {
				r.store.Log(state.Event{Time: began, Op: op, Key: r.key}.Finish(err))
			}
			return toCNIError(err)
		}
	}
	failure := boundStdin()
	if failure == nil {
		failure = skel.PluginMainFuncsWithError(skel.CNIFuncs{
			Add:    serve("ADD", (*request).add),
			Del:    serve("DEL", (*request).del),
			Check:  serve("CHECK", (*request).check),
			GC:     serve("GC", (*request).gc),
			Status: serve("STATUS", (*request).status),
		}, SpecVersions, "")
	}
	if failure == nil {
		return 0
	}
	if data, err := json.Marshal(failure); err == nil {
		_ = writeBriefly(os.Stdout, append(data, '\n'))
	}
	return 1
}
