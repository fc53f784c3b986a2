package node

import (
	"cmp"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"cni-ledger/conformance/fault"
)

// A Hook decides the fate of a plugin call. It may block, and the plugin with it.
type Hook func(fault.Call) fault.Fault

type spy struct {
	mutex sync.Mutex
	hooks map[string]Hook
	// provided are the plugins that are not among the reference plugins.
	provided map[string]string
	// shared names the plugin whose hooks another gets too.
	shared map[string]string
	calls  []fault.Call
	forget bool
}

// Spy makes plugins of these names. One that has no real counterpart does nothing.
func (n *Node) Spy(names ...string) {
	for _, name := range names {
		n.NoError(os.Symlink(Built("tools/spy"), filepath.Join(BinDir, name)))
	}
}

// Provide makes a plugin of this name, for which the spy becomes the program at path.
func (n *Node) Provide(name, path string) {
	n.T.Helper()
	n.FileExists(path)
	n.Spy(name)
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.provided[name] = path
}

func (n *Node) listen() {
	n.provided = map[string]string{}
	n.shared = map[string]string{}
	n.hooks = map[string]Hook{}
	listener, err := net.Listen("unix", fault.Socket)
	n.NoError(err)
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			go n.answer(connection)
		}
	}()
}

func (n *Node) answer(connection net.Conn) {
	defer connection.Close()
	var call fault.Call
	if json.NewDecoder(connection).Decode(&call) != nil {
		return
	}
	n.mutex.Lock()
	if !n.forget {
		n.calls = append(n.calls, call)
	}
	hook := n.hooks[call.Plugin+" "+call.Verb]
	if hook == nil {
		hook = n.hooks[n.shared[call.Plugin]+" "+call.Verb]
	}
	plugin := cmp.Or(n.provided[call.Plugin], filepath.Join(n.Plugins, call.Plugin))
	n.mutex.Unlock()
	var answer fault.Fault
	if hook != nil {
		answer = hook(call)
	}
	if _, err := os.Stat(plugin); err == nil && answer.Real == "" {
		answer.Real = plugin
	}
	_ = json.NewEncoder(connection).Encode(answer)
}

// On sets the hook for one verb of one plugin.
func (n *Node) On(plugin, verb string, hook Hook) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.hooks[plugin+" "+verb] = hook
}

// ShareHooks applies the hooks of a plugin to another too, where that has none of its own.
func (n *Node) ShareHooks(plugin, other string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.shared[other] = plugin
}

// Inject gives every such call the same fault.
func (n *Node) Inject(plugin, verb string, f fault.Fault) {
	n.On(plugin, verb, func(fault.Call) fault.Fault { return f })
}

// Heal removes all hooks.
func (n *Node) Heal() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	clear(n.hooks)
}

// StopRecording is for runs whose calls are too many to keep.
func (n *Node) StopRecording() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.forget = true
}

// TakeCalls returns the calls since the last time it was asked.
func (n *Node) TakeCalls() []fault.Call {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	calls := n.calls
	n.calls = nil
	return slices.DeleteFunc(calls, func(call fault.Call) bool { return call.Verb == "VERSION" })
}

// Took is TakeCalls, giving only "plugin VERB" for each.
func (n *Node) Took() (calls []string) {
	for _, call := range n.TakeCalls() {
		calls = append(calls, call.Plugin+" "+call.Verb)
	}
	return calls
}

// A Gate holds one call before its plugin runs.
type Gate struct {
	n       *Node
	reached chan fault.Call
	open    chan struct{}
}

// Hold stops the next such call until Open. Later ones pass.
func (n *Node) Hold(plugin, verb string) *Gate {
	gate := &Gate{n, make(chan fault.Call, 1), make(chan struct{})}
	first := make(chan struct{}, 1)
	n.On(plugin, verb, func(call fault.Call) fault.Fault {
		select {
		case first <- struct{}{}:
			gate.reached <- call
			<-gate.open
		default:
		}
		return fault.Fault{}
	})
	return gate
}

// Reached waits for the call.
func (g *Gate) Reached() fault.Call {
	g.n.T.Helper()
	return Receive(g.n, g.reached)
}

// Open lets the call go on.
func (g *Gate) Open() { close(g.open) }

// Receive waits for a value.
func Receive[T any](n *Node, from <-chan T) (value T) {
	n.T.Helper()
	select {
	case value = <-from:
	case <-time.After(Patience):
		n.FailNow("waited in vain for an event")
	}
	return value
}
