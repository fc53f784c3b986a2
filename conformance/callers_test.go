package conformance

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	gocni "github.com/containerd/go-cni"
	"github.com/cri-o/ocicni/pkg/ocicni"

	"cni-ledger/conformance/node"
)

// A caller starts and stops the pod "web" on the network in podsFile, doing no
// more and no less than its runtime does.
type caller interface {
	// start gives up when ctx ends, as at a deadline.
	start(ctx context.Context) error
	stop() error
	// reload is called after podsFile has changed.
	reload()
	// crash ends the caller in mid-call and brings it back.
	crash(cancel context.CancelFunc)
}

// A library is a caller that leaves the namespace to its runtime, which removes
// it after the pod's one DEL, or after a failed ADD.
type library struct {
	n        *Node
	pod      Pod
	add, del func(context.Context) error
	load     func()
	// cleansUp is set if a failed ADD is followed by one DEL.
	cleansUp, crashed bool
}

func (l *library) start(ctx context.Context) error {
	l.pod = l.n.Pod("web")
	err := l.add(ctx)
	if err != nil && l.cleansUp && !l.crashed {
		_ = l.del(context.Background())
	}
	if err != nil {
		l.pod.Remove()
	}
	return err
}

func (l *library) stop() error {
	defer l.pod.Remove()
	return l.del(context.Background())
}

func (l *library) reload() { l.load() }

func (l *library) crash(cancel context.CancelFunc) {
	l.crashed = true
	cancel()
}

func throughCNITool(n *Node, network string, load func()) *library {
	l := &library{n: n, load: load}
	run := func(verb string) func(context.Context) error {
		return func(ctx context.Context) error {
			process := n.Start(n.CNITool(verb, network, l.pod, "CAP_ARGS="+portMappings))
			defer context.AfterFunc(ctx, func() {
				// As libcni does at a deadline, end the plugin that it called.
				_ = exec.Command("sh", "-c", "kill -9 $(cat /proc/$0/task/*/children)", encode(process.Process.Pid)).Run()
			})()
			if result := process.Wait(); result.Exit != 0 {
				return errors.New(result.Stderr)
			}
			return nil
		}
	}
	l.add, l.del = run("add"), run("del")
	l.load()
	return l
}

func newGoCNI(n *Node) gocni.CNI {
	client, err := gocni.New(gocni.WithPluginDir(n.CNIPath), gocni.WithPluginConfDir(node.ConfDir))
	n.NoError(err)
	n.NoError(client.Load(gocni.WithDefaultConf))
	return client
}

var goCNIPorts = gocni.WithCapabilityPortMap([]gocni.PortMapping{{HostPort: 8080, ContainerPort: 80, Protocol: "tcp"}})

func newOCICNI(n *Node) ocicni.CNIPlugin {
	client, err := ocicni.InitCNINoInotify("pods", node.ConfDir, "", n.CNIPath...)
	n.NoError(err)
	return client
}

func ociPod(pod Pod) ocicni.PodNetwork {
	return ocicni.PodNetwork{
		Name: pod.ID, Namespace: "default", ID: pod.ID, NetNS: pod.Netns,
		RuntimeConfig: map[string]ocicni.RuntimeConfig{"pods": {PortMappings: []ocicni.PortMapping{{HostPort: 8080, ContainerPort: 80, Protocol: "tcp"}}}},
	}
}

func needMultus(t *testing.T) {
	if os.Getenv("MULTUS_BIN") == "" {
		node.Skip(t, "set MULTUS_BIN to a build of Multus (thin) to run it")
	}
}

// multus returns a Multus entry that needs no cluster.
func multus(n *Node, networks ...string) string {
	if _, err := os.Lstat(node.BinDir + "/multus"); err != nil {
		n.NoError(os.Symlink(n.Tool("MULTUS_BIN"), node.BinDir+"/multus"))
	}
	return `{"type":"multus","capabilities":{"portMappings":true},"delegates":[` + strings.Join(networks, ",") + `]}`
}

func writeMultus(n *Node, plugin string) {
	n.Write(node.ConfDir+"/00-multus.conflist", conflist("1.1.0", "multus", plugin))
}

type containerdCaller struct {
	*containerd
	id string
}

func (c *containerdCaller) start(ctx context.Context) error {
	pod, err := c.run(ctx, "web", 8080)
	c.id = pod.ID
	return err
}

func (c *containerdCaller) stop() error { return c.remove(c.id) }

func (c *containerdCaller) reload() {
	static := strings.Contains(c.n.Read(podsFile), "static")
	c.awaitNetwork(func(config string) bool { return strings.Contains(config, "static") == static })
}

func (c *containerdCaller) crash(context.CancelFunc) {
	c.daemon.Kill()
	c.containerd.start()
	c.removeAll()
}

var callers = []struct {
	name  string
	needs func(*testing.T)
	new   func(*Node) caller
}{
	{"cnitool", func(*testing.T) {}, func(n *Node) caller { return throughCNITool(n, "pods", func() {}) }},
	{"go-cni", func(*testing.T) {}, func(n *Node) caller {
		var client gocni.CNI
		l := &library{n: n, load: func() { client = newGoCNI(n) }}
		l.add = func(ctx context.Context) error {
			_, err := client.Setup(ctx, l.pod.ID, l.pod.Netns, goCNIPorts)
			return err
		}
		l.del = func(ctx context.Context) error { return client.Remove(ctx, l.pod.ID, l.pod.Netns, goCNIPorts) }
		l.load()
		return l
	}},
	{"ocicni", func(*testing.T) {}, func(n *Node) caller {
		var client ocicni.CNIPlugin
		l := &library{n: n, cleansUp: true, load: func() { client = newOCICNI(n) }}
		l.add = func(ctx context.Context) error {
			_, err := client.SetUpPodWithContext(ctx, ociPod(l.pod))
			return err
		}
		l.del = func(ctx context.Context) error { return client.TearDownPodWithContext(ctx, ociPod(l.pod)) }
		l.load()
		return l
	}},
	{"containerd", node.NeedRoot, func(n *Node) caller {
		c := &containerdCaller{containerd: startContainerd(n)}
		c.reload()
		return c
	}},
	{"CRI-O", needCRIO, func(n *Node) caller { return &crioCaller{crio: startCRIO(n)} }},
	{"Multus", needMultus, func(n *Node) caller {
		// Only Multus's own setting puts shims first.
		binDir := keys{"binDir": n.CNIPath[0]}
		n.CNIPath = []string{node.BinDir}
		l := throughCNITool(n, "multus", func() { writeMultus(n, with(multus(n, n.Read(podsFile)), binDir)) })
		l.cleansUp = true
		return l
	}},
}
