// Package fault is what the spy and a test say to each other.
package fault

import "encoding/json"

// Socket is where a test listens for the spy.
const Socket = "/run/node/spy.sock"

// A Call is a plugin's input.
type Call struct {
	Plugin      string
	Verb        string
	ContainerID string
	IfName      string
	Netns       string
	// NetnsInode is 0 unless Netns names a namespace.
	NetnsInode uint64
	Args       string
	PID        int
	Stdin      json.RawMessage
}

// A Fault is what the spy does with a call. The zero value runs the real plugin.
type Fault struct {
	// Real is the real plugin's path. Without one, the spy echoes prevResult.
	Real string
	// AfterReal runs the real plugin first, and discards what it says.
	AfterReal bool
	// Script is run by /bin/sh in the plugin's place, with its input, and the real plugin as $REAL.
	Script string
	// Error fails the call with this message and code 101.
	Error string
}
