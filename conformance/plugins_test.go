package conformance

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"cni-ledger/conformance/node"
)

// This file puts the real plugins in the place of their stand-ins, for `make plugins`.

var realPlugins = flag.Bool("real-plugins", false, "run the TestPlugins tests with real plugins, and not stand-ins")

// builds has the variable that names each product's build, and the function that sets it up on a node.
var builds = map[string]struct {
	variable string
	start    func(n *Node, path string) backend
}{
	calico.name:  {"CALICO_DIR", startCalico},
	canal.name:   {"CALICO_DIR", startCalico},
	flannel.name: {"FLANNEL_BIN", startFlannel},
	ovs.name:     {"OVS_CNI_BIN", startOVS},
}

// need skips a test whose real plugin is missing.
func (p product) need(t *testing.T) {
	if !*realPlugins {
		return
	}
	if variable := builds[p.name].variable; os.Getenv(variable) == "" {
		node.Skip(t, "set "+variable+" to run the real "+p.name)
	}
	node.NeedRoot(t)
}

// start sets up the real plugin or its stand-in.
func (p product) start(n *Node) backend {
	if !*realPlugins {
		return p.standIn(n)
	}
	build := builds[p.name]
	return build.start(n, n.Tool(build.variable))
}

// crowdSize is how many dead sandboxes a test makes. CI has time for few.
func crowdSize() int {
	if *realPlugins {
		return 12
	}
	return 5
}

func startFlannel(n *Node, path string) backend {
	n.Provide("flannel", path)
	return leaseSubnet(n)
}

// startDaemon starts a program that runs until the node ends. A failed test shows the end of its output.
func startDaemon(n *Node, program string, args ...string) {
	log, err := os.CreateTemp(node.Scratch, filepath.Base(program)+"-*.log")
	n.NoError(err)
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	n.Start(cmd)
	n.T.Cleanup(func() {
		if output, _ := os.ReadFile(log.Name()); n.T.Failed() {
			n.T.Logf("the end of %s:\n%s", log.Name(), output[max(0, len(output)-1000):])
		}
	})
}
